"""Tests with the real frameworks. `make test-integrations` runs them, in two environments.

A file or page belongs to the first environment unless its name says otherwise, so each runs in exactly one.
A missing framework is an error, never a skip.
"""

import os

import pytest

from tests.manual import ROOT

SECOND_ENVIRONMENT = ("crewai", "semantic_kernel")  # they need older versions of what the others use

# Before any framework is imported. Child processes inherit it.
os.environ.update(
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_TRACKING="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
    ANONYMIZED_TELEMETRY="false",
    AUTOGEN_DISABLE_RUNTIME_TRACING="true",
    AZURE_TELEMETRY_DISABLED="true",
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    LOGFIRE_SEND_TO_LOGFIRE="false",
    OPENAI_AGENTS_DISABLE_TRACING="true",
    OTEL_SDK_DISABLED="true",
)


def pytest_addoption(parser):
    parser.addoption("--environment", type=int, choices=(1, 2), help="run only what belongs to this one")


def belongs_here(path, config):
    name = str(path.relative_to(ROOT)).replace("-", "_")
    home = 2 if any(framework in name for framework in SECOND_ENVIRONMENT) else 1
    return config.getoption("environment") in (None, home)


def pytest_ignore_collect(collection_path, config):
    if collection_path.is_file() and collection_path.name != "test_how_tos.py":
        return not belongs_here(collection_path, config) or None
    return None


def pytest_generate_tests(metafunc):
    if "page" in metafunc.fixturenames:
        pages = sorted((ROOT / "docs/integrations").glob("*.md"))
        here = [page for page in pages if belongs_here(page, metafunc.config)]
        metafunc.parametrize("page", here, ids=[page.name for page in here])


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return fail_if_skipped((yield))


def fail_if_skipped(report):
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"An integration test may not skip: {report.longrepr}"
    return report
