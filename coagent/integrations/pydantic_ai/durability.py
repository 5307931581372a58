"""Pydantic AI's durable execution: each model request, tool call and event is a step of a run."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

from pydantic_ai import RunContext
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperationBackend,
    DurableOperationId,
    JournalCallableOperationBackend,
    ModelRequestId,
    RoleBasedOperationConfig,
    conversation_id_from_run_id,
)
from pydantic_ai.durable_exec._model_error_codec import decode_model_error, encode_model_error
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.tools import AgentDepsT

from coagent import CoagentError, RunChanged, Suspended, values
from coagent.integrations.pydantic_ai.events import QuestionWaiter
from coagent.integrations.pydantic_ai.recording import Recording, current, recording

Body = Callable[[], Awaitable[object]]


class _Steps(JournalCallableOperationBackend[None]):
    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Body,
        cache_key: tuple[object, ...],
        config: None,
    ) -> object:
        if (now := current.get()) is None:
            return await body()
        ctx = next((part for part in reversed(cache_key) if isinstance(part, RunContext)), None)
        if ctx is None:
            return await now.step(now.name("/".join([name, *_about(cache_key)])), body)
        label = now.labels.get(ctx.run_id, str(ctx.run_id))
        step = now.name("/".join(filter(None, [label, str(ctx.run_step), ctx.tool_call_id, name])))
        if isinstance(operation_id, ModelRequestId):
            return await _request(now, label, step, body)
        return await now.step(step, body)


def _about(inputs: tuple[object, ...]) -> list[str]:
    """Events come without a context, and those of parallel tool calls in any order."""
    first = inputs[0] if inputs else None
    return [str(part) for field in ("event_kind", "tool_call_id") if (part := getattr(first, field, None))]


async def _request(now: Recording, label: str, name: str, body: Body) -> object:
    """A failure that ends the agent's run is tried again on resume.

    One that the agent got past, as by turning to another model, is raised again: later steps build on it.
    """
    if passed := now.failures.pop(label, None):
        await now.constant(*passed)
    if failures := len(now.run.errors(name)):
        recorded = await now.constant(f"{name}/failure{failures}", None)
        if recorded and (again := decode_model_error(recorded)):
            raise again
    try:
        return await now.step(name, body)
    except ModelAPIError as error:
        plain = ModelAPIError(error.model_name, error.message)
        encoded = encode_model_error(error) or encode_model_error(plain)
        now.failures[label] = f"{name}/failure{len(now.run.errors(name))}", encoded
        raise


def _digest(inputs: Mapping[str, Any]) -> str:
    """Tells apart agents that run side by side, which may start in another order on the next pass."""
    parts = []
    for field in ("prompt", "deps", "conversation_id"):
        with suppress(CoagentError):  # such as a client object
            parts.append(values.fingerprint(inputs.get(field)))
    return values.fingerprint(parts).hex()[:12]


@dataclass(init=False)
class CoagentDurability(BaseDurabilityCapability[AgentDepsT]):
    """Makes an agent durable inside `with durable(run):`. Elsewhere the agent runs as usual."""

    engine_spec = DurabilityEngineSpec(
        engine_name="coagent",
        durable_unit_noun="step",
        durable_container_noun="run",
        codec=JSON_CODEC,
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        control_flow_error_types=(Suspended,),
        nondeterminism_error_types=(RunChanged,),
        _suspends_by_ending_run=True,
    )
    _records_wrapper_toolset_leaves = True
    _times_streamed_responses = True

    @property
    def in_durable_context(self) -> bool:
        return current.get() is not None

    def get_durable_operation_backend(self) -> DurableOperationBackend[None]:
        config = RoleBasedOperationConfig(model=None, event=None, capability=None, tool=None)
        return _Steps(agent_name=self.name, default_model_id=self.default_model_id, config=config)

    async def _get_default_run_id_for_inputs(self, get_inputs: Callable[[], Mapping[str, Any]]) -> str | None:
        if (now := current.get()) is None:
            return None
        if now.is_main_line():
            label = now.name(self.name)
        else:
            digest = _digest(get_inputs())
            label = now.name(f"{self.name}:{digest}")
            await now.call(now.roll.answer(self.name, label))
        run_id: str = await now.constant(label, str(uuid4()))
        now.labels[run_id] = label.rpartition("/")[2]
        return run_id

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if self.in_durable_context else None

    async def get_run_start_time(self, run_id: str) -> datetime | None:
        if (now := current.get()) is None:
            return None
        started: datetime = await now.constant(now.name(f"{run_id}/started"), datetime.now(UTC))
        return started

    async def _replay_stable_token(self, ctx: RunContext[AgentDepsT]) -> str | None:
        now = recording()
        return now.run.key(now.name(f"{ctx.run_id}/token"))

    async def durable_sleep(self, seconds: float) -> None:
        now = recording()
        await now.call(now.run.sleep(now.name("sleep"), max(seconds, 0)))

    def external_event_waiter(self) -> QuestionWaiter:
        return QuestionWaiter()
