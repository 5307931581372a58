# Each target sets up what it needs in $(VENV). Only Python 3.11 or later and make are assumed.
VENV ?= .venv
BIN := $(VENV)/bin
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
# Many tests mostly wait, so more workers than cores pays.
JOBS ?= 4
WITH_NATS = server=$${COAGENT_NATS_SERVER:-$$(scripts/find_nats_server.sh)} && COAGENT_NATS_SERVER=$$server

.PHONY: bench demo demo-nats test test-newest-nats test-install test-integrations test-frameworks test-frameworks-2 test-semantic lint format

demo: $(VENV)/.library
	@$(BIN)/python -m examples.support_desk

demo-nats: $(VENV)/.library
	@$(WITH_NATS) $(BIN)/python -m examples.support_desk --nats

test: $(VENV)/.dev
	$(WITH_NATS) $(BIN)/python -m pytest -q -n $(JOBS) --dist worksteal $(ARGS)

# `make test` takes the oldest server that we support, unless one is on PATH. This takes Debian's newest.
test-newest-nats: $(VENV)/.dev
	server=$$(scripts/find_nats_server.sh sid) && COAGENT_NATS_SERVER=$$server \
		$(BIN)/python -m pytest -q -n $(JOBS) --dist worksteal -k "nats or cluster or transports" $(ARGS)

test-install: $(VENV)/.dev
	$(BIN)/python -m pytest -q -m install tests/test_install.py

# CrewAI and Semantic Kernel cannot share an environment with the other frameworks.
test-integrations: test-frameworks test-frameworks-2

adapters = $(wildcard $(foreach name,$1,coagent/integrations/$(name)*.py coagent/integrations/$(name)/*.py))

test-frameworks: .venv-frameworks/.frameworks
	$(<D)/bin/mypy --cache-dir $(<D)/mypy $(call adapters,langgraph pydantic_ai openai_agents autogen) examples/two_frameworks/*.py
	$(WITH_NATS) $(<D)/bin/python -m pytest -q -n 2 tests/integrations --environment 1 $(ARGS)

test-frameworks-2: .venv-frameworks-2/.frameworks
	$(<D)/bin/mypy --cache-dir $(<D)/mypy $(call adapters,crewai semantic_kernel)
	$(WITH_NATS) $(<D)/bin/python -m pytest -q -n 2 tests/integrations --environment 2 $(ARGS)

.venv-frameworks/.frameworks: tests/integrations/requirements.txt
.venv-frameworks-2/.frameworks: tests/integrations/requirements-2.txt
.venv-frameworks/.frameworks .venv-frameworks-2/.frameworks: pyproject.toml tests/integrations/requirements-tools.txt
	$(MAKE) VENV=$(@D) $(@D)/bin/pip
	$(@D)/bin/python -m pip install -q --disable-pip-version-check -e . $(addprefix -r ,$(filter %.txt,$^))
	@touch $@

bench: .venv-bench/.peers .venv-frameworks/.frameworks .venv-frameworks-2/.frameworks
	.venv-bench/bin/python -m benchmarks $(ARGS)

.venv-bench/.peers: pyproject.toml benchmarks/requirements.txt
	$(MAKE) VENV=.venv-bench .venv-bench/bin/pip
	.venv-bench/bin/python -m pip install -q --disable-pip-version-check -e . -r benchmarks/requirements.txt
	@touch $@

# The models' runtime is large, so it gets an environment of its own.
test-semantic:
	$(PYTHON) -m venv $(VENV)-semantic
	$(VENV)-semantic/bin/python -m pip install -q --disable-pip-version-check torch==2.13.0 -e '.[dev,semantic]'
	$(VENV)-semantic/bin/python -m pytest -q -m semantic tests/context

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(BIN)/pip:
	$(or $(PYTHON),$(error No Python 3.11 or later was found. Name one: make PYTHON=/path/to/python)) -m venv $(VENV)

# A stamp is written last, so an interrupted install runs again. The environment is updated, never deleted.
$(VENV)/.library: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install -q --disable-pip-version-check -e .
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install -q --disable-pip-version-check -e '.[dev]'
	@touch $@ $(VENV)/.library
