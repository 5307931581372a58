import asyncio

import pytest
from pydantic_ai import Agent, ModelResponse, RunContext, TextPart, ToolCallPart
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.external_events import ExternalEventError, wait_for_external_event
from pydantic_ai.models.function import FunctionModel

import coagent
import coagent.sync
from coagent.integrations.pydantic_ai import (
    CoagentDurability,
    durable,
    fail_external_event,
    resolve_external_event,
    roll,
)
from tests.support.processes import Child


@pytest.fixture
async def ws(workspace):
    async with coagent.connect("memory://agents", workspace) as ws:
        yield ws


def refunder(note, before_answer=lambda: None, capabilities=()):
    """Calls its tool, then says what the tool gave."""

    async def model(messages, info):
        if len(messages) == 1:
            note("plan")
            return ModelResponse([ToolCallPart("refund", {"who": messages[0].parts[-1].content})])
        before_answer()
        note("answer")
        return ModelResponse([TextPart(messages[-1].parts[0].content)])

    def refund(who: str) -> str:
        note("refund")
        return f"refunded {who}"

    return Agent(
        FunctionModel(model), name="desk", tools=[refund], capabilities=[*capabilities, CoagentDurability()]
    )


async def refund_ann(parent, url, workspace, crash):
    agent = refunder(parent.report, parent.die if crash else lambda: None)
    async with coagent.connect(url, workspace) as ws, ws.run("refund-7", ttl=1) as run:
        with durable(run):
            parent.report((await agent.run("Ann")).output)


async def test_another_process_carries_on_after_a_crash_and_repeats_nothing(shared_url, workspace):
    with Child(refund_ann, shared_url, workspace, crash=True) as first:
        assert await first.reports() == ["plan", "refund"]
    with Child(refund_ann, shared_url, workspace, crash=False) as second:
        assert await second.reports() == ["answer", "refunded Ann"]


async def test_outside_a_run_the_agent_works_as_usual():
    assert (await refunder(print).run("Ann")).output == "refunded Ann"


@pytest.mark.filterwarnings("ignore:There is no current event loop")
def test_a_sync_run_replays_too(url, workspace):
    done = []
    agent = refunder(done.append)
    with coagent.sync.connect(url, workspace) as ws:
        for attempt in range(2):
            with ws.run("r") as run, durable(run):
                assert agent.run_sync(f"Ann, attempt {attempt}").output == "refunded Ann, attempt 0"

    assert done == ["plan", "refund", "answer"]


async def test_agents_in_turn_replay_though_a_prompt_has_changed(ws):
    done = []
    agent = refunder(done.append)
    for attempt in range(2):
        async with ws.run("r") as run:
            with durable(run):
                outputs = [(await agent.run(f"{who} {attempt}")).output for who in ("Ann", "Bob")]

    assert outputs == ["refunded Ann 0", "refunded Bob 0"]
    assert done.count("refund") == 2


async def test_agents_side_by_side_find_their_own_results_in_any_order(ws):
    done = []
    agent = refunder(done.append)
    for order in (["Ann", "Bob"], ["Bob", "Ann"]):
        async with ws.run("r") as run:
            with durable(run):
                results = await asyncio.gather(*map(agent.run, order))
        assert [result.output for result in results] == [f"refunded {who}" for who in order]

    assert done.count("refund") == 2


async def test_an_agent_inside_a_tool_does_not_shift_the_later_ones(ws):
    inner = refunder(print)

    def model(messages, info):
        return ModelResponse([ToolCallPart("delegate") if len(messages) == 1 else TextPart("ok")])

    async def delegate() -> str:
        return (await inner.run("Ann")).output

    outer = Agent(FunctionModel(model), name="boss", tools=[delegate], capabilities=[CoagentDurability()])
    for _ in range(2):
        async with ws.run("r") as run:
            with durable(run):
                await outer.run("go")
                assert (await inner.run("Bob")).output == "refunded Bob"


async def test_a_model_outage_that_ends_the_run_is_tried_again(ws):
    done, outages = [], [ModelHTTPError(503, "m"), ModelHTTPError(503, "m")]

    def flaky():
        if outages:
            raise outages.pop()

    async def attempt():
        async with ws.run("r") as run:
            with durable(run):
                return (await refunder(done.append, flaky).run("Ann")).output

    for _ in range(2):
        with pytest.raises(ModelHTTPError):
            await attempt()

    assert [await attempt(), await attempt()] == ["refunded Ann"] * 2
    assert done == ["plan", "refund", "answer"]


async def test_a_failure_that_the_agent_got_past_is_replayed(ws):
    done = []

    def note(what):
        done.append(what)
        if done == ["plan"]:
            raise ModelHTTPError(503, "m")

    class FallBack(AbstractCapability):
        async def on_model_request_error(self, ctx, *, request_context, error):
            assert error.status_code == 503
            return ModelResponse([ToolCallPart("refund", {"who": "by rule"}, tool_call_id="rule")])

    for _ in range(2):
        async with ws.run("r") as run:
            with durable(run):
                assert (
                    await refunder(note, capabilities=[FallBack()]).run("Ann")
                ).output == "refunded by rule"

    assert done == ["plan", "refund", "answer"]


def approving(tokens, answers):
    class Approval(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            answers.append(await wait_for_external_event("approve", ask=tokens.put))
            return args

    return Approval()


async def test_a_wait_for_approval_gives_up_the_claim_and_goes_on_when_answered(ws):
    done, answers, entries, tokens = [], [], [], asyncio.Queue()
    agent = refunder(done.append, capabilities=[approving(tokens, answers)])

    async def handle(claim):
        entries.append(claim.token)
        async with claim.run() as run:
            with durable(run):
                return (await agent.run("Ann")).output

    task = await ws.board.add("Refund")
    await ws.board.work(handle, until_idle=True)
    assert [question.prompt for question in await ws.runs.questions()] == ["approve"]
    await resolve_external_event(ws, tokens.get_nowait(), {"ok": True})
    await ws.board.work(handle, until_idle=True)

    assert await ws.board.wait(task.id) == "refunded Ann"
    assert (len(entries), answers, done) == (2, [{"ok": True}], ["plan", "refund", "answer"])
    assert tokens.empty()


async def test_a_wait_can_be_failed_the_moment_its_token_is_out(ws):
    tokens = asyncio.Queue()

    async def refuse():
        await fail_external_event(ws, await tokens.get(), "nobody is in")

    refusing = asyncio.create_task(refuse())
    with pytest.raises(ExternalEventError, match="nobody is in"):
        async with ws.run("r") as run:
            with durable(run):
                await refunder(print, capabilities=[approving(tokens, [])]).run("Ann")
    await refusing

    with pytest.raises(coagent.NotFound):
        await resolve_external_event(ws, "r/mistyped", True)


async def test_an_effect_inside_a_tool_happens_once_though_the_tool_runs_again(ws):
    charges = []

    async def charge(ctx: RunContext) -> None:
        await ctx.deps.effect("charge", charges.append, 40)
        if ctx.prompt == "first":
            raise OSError("the receipt printer has jammed")

    agent = Agent("test", name="desk", tools=[charge], capabilities=[CoagentDurability()])

    async def attempt(prompt):
        async with ws.run("r") as run:
            with durable(run):
                await agent.run(prompt, deps=run)

    with pytest.raises(OSError, match="jammed"):
        await attempt("first")
    await attempt("second")

    assert charges == [40]


async def test_an_agent_in_a_task_whose_inputs_vary_raises_rather_than_repeat_its_tools(ws, monkeypatch):
    monkeypatch.setattr(roll, "PATIENCE", 0.05)
    done = []

    async def attempt(request_id):
        async with ws.run("r") as run:
            with durable(run):
                await asyncio.gather(refunder(done.append).run("Ann", deps=request_id))

    await attempt(1)
    with pytest.raises(coagent.RunChanged, match="run_id"):
        await attempt(2)
    await attempt(1)

    assert done.count("refund") == 1


async def test_an_agent_that_had_not_started_may_come_first_on_resume(ws):
    done = []
    agent = refunder(done.append)
    for order in (["Ann"], ["Bob", "Ann"]):
        async with ws.run("r") as run:
            with durable(run):
                await asyncio.gather(*map(agent.run, order))

    assert done.count("refund") == 2
