import asyncio
import json
from datetime import date

import pytest
from crewai import Agent, BaseLLM, Crew, Task
from crewai.flow import Flow, human_feedback, listen, persist, start
from crewai.flow.async_feedback import HumanFeedbackPending
from pydantic import BaseModel

import coagent
from coagent.integrations import crewai as adapter
from coagent.integrations.crewai import CoagentFlowPersistence, StaleState, tools
from tests.support.processes import Child

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:crewai.*")  # of its own fields


class Scripted(BaseLLM):
    replies: list
    native: bool = True

    def supports_function_calling(self):
        return self.native

    def call(self, messages, *arguments, **options):
        reply = self.replies.pop(0)
        if isinstance(reply, str):
            return reply if self.native else f"Thought: Done.\nFinal Answer: {reply}"
        name, given = reply[0], json.dumps(reply[1])
        if self.native:
            return [{"id": str(len(self.replies)), "function": {"name": name, "arguments": given}}]
        return f"Thought: Next.\nAction: {name}\nAction Input: {given}"


def ask_crew(*replies, tools=(), native=True):
    llm = Scripted(model="scripted", replies=list(replies), native=native)
    agent = Agent(role="Clerk", goal="Work", backstory="Careful", llm=llm, tools=list(tools))
    task = Task(description="Work.", expected_output="A word", agent=agent)
    return Crew(agents=[agent], tasks=[task], cache=True).kickoff().raw


@pytest.fixture
def ws(workspace):
    with coagent.sync.connect("memory://crewai", workspace) as opened:
        yield opened


class Article(BaseModel):
    id: str = ""
    draft: str = ""
    review: str = ""


def article_flow(ws, draft, review):
    @persist(CoagentFlowPersistence(ws))
    class Writing(Flow[Article]):
        @start()
        def write(self):
            self.state.draft = self.state.draft or draft()

        @listen(write)
        def check(self):
            self.state.review = review(self.state.draft)

    return Writing()


async def write_and_die(parent, url, workspace):
    with coagent.sync.connect(url, workspace) as ws:
        flow = article_flow(ws, lambda: ask_crew("A draft."), lambda draft: parent.die())
        await flow.kickoff_async(inputs={"id": "article"})


async def test_another_process_carries_on_the_flow(shared_url, workspace):
    with Child(write_and_die, shared_url, workspace) as child:
        await child.reports()

    with coagent.sync.connect(shared_url, workspace) as ws:
        flow = article_flow(ws, lambda: "Written twice.", lambda draft: f"{draft} {ask_crew('Good.')}")
        await flow.kickoff_async(inputs={"id": "article"})

        assert CoagentFlowPersistence(ws).load_state("article")["review"] == "A draft. Good."
        assert [save["label"] for save in ws.thread("crewai/article").messages()] == [
            "write",
            "write",
            "check",
        ]


@pytest.mark.parametrize("native", [True, False])
def test_the_agent_works_the_board_and_no_answer_is_cached(shared_url, workspace, native):
    with coagent.sync.connect(shared_url, workspace) as ws:
        ws.board.add_many([{"title": "Check", "id": "a"}, {"title": "Pay", "id": "b"}])

        ask_crew(
            ("claim_task", {}),
            ("finish_task", {"id": "a", "result": "checked"}),
            ("claim_task", {}),
            ("set_fact", {"case": "c", "field": "refund", "value": 40}),
            ("finish_task", {"id": "b", "result": "paid"}),
            "Done.",
            tools=tools(ws),
            native=native,
        )

        assert [ws.board.get(id).result for id in "ab"] == ["checked", "paid"]
        assert ws.case("c").get("refund") == 40


@pytest.mark.parametrize("shared", [True, False], ids=["one persistence", "two"])
@pytest.mark.parametrize("inputs", [{"id": "count"}, None], ids=["resumed", "begun"])
async def test_a_flow_that_was_overtaken_cannot_save(ws, shared, inputs):
    waiting, overtaken, persistence = asyncio.Event(), asyncio.Event(), CoagentFlowPersistence(ws)

    @persist(persistence)
    class Race(Flow):
        @start()
        def begin(self):
            pass

        @listen(begin)
        async def finish(self):
            self.state["winner"] = "fast" if waiting.is_set() else "slow"
            if not waiting.is_set():
                waiting.set()
                await overtaken.wait()

    slow = asyncio.create_task((first := Race()).kickoff_async(inputs=inputs))
    await waiting.wait()
    fast = Race() if shared else Race(persistence=CoagentFlowPersistence(ws))
    await fast.kickoff_async(inputs={"id": first.flow_id})
    overtaken.set()

    with pytest.raises(RuntimeError, match="has not loaded") as raised:
        await slow
    assert isinstance(raised.value.__cause__, StaleState)
    assert persistence.load_state(first.flow_id)["winner"] == "fast"


def test_parallel_methods_and_repeated_kickoffs_are_no_conflict(ws, monkeypatch):
    monkeypatch.setattr(adapter, "CACHED_STATES", 0)

    @persist(persistence := CoagentFlowPersistence(ws))
    class Fan(Flow):
        @start()
        def begin(self):
            self.state["runs"] = self.state.get("runs", 0) + 1

        @listen(begin)
        def left(self):
            self.state["left"] = date(2027, 1, 2)

        @listen(begin)
        def right(self):
            self.state["right"] = {1, 2}

    (flow := Fan()).kickoff(inputs={"id": "fan"})
    flow.kickoff()
    Fan().kickoff(inputs={"id": "fan"})

    assert persistence.load_state("fan") == {
        "id": "fan",
        "runs": 3,
        "left": date(2027, 1, 2),
        "right": {1, 2},
    }


@pytest.mark.parametrize("State", [dict, Article])
def test_a_flow_that_is_kicked_off_again_cannot_overwrite_what_it_never_loaded(ws, State):
    @persist(persistence := CoagentFlowPersistence(ws))
    class Idle(Flow[State]):
        @start()
        def begin(self):
            pass

    (old := Idle()).kickoff(inputs={"id": "a", "draft": "old"})
    (new := Idle()).kickoff(inputs={"id": "a", "draft": "new"})

    with pytest.raises(RuntimeError, match="has not loaded"):
        old.kickoff()
    new.kickoff()
    old.kickoff(inputs={"id": "a"})
    assert persistence.load_state("a")["draft"] == "new"


@pytest.mark.parametrize("State", [dict, Article])
async def test_no_load_by_someone_else_brings_a_flow_up_to_date(ws, State):
    @persist(persistence := CoagentFlowPersistence(ws))
    class Idle(Flow[State]):
        @start()
        async def begin(self):
            persistence.load_state("a")

    await (old := Idle()).kickoff_async(inputs={"id": "a", "draft": "old"})
    await Idle().kickoff_async(inputs={"id": "a", "draft": "new"})
    persistence.load_state("a")

    with pytest.raises(RuntimeError, match="has not loaded"):
        await old.kickoff_async()
    assert persistence.load_state("a")["draft"] == "new"


def test_a_flow_may_save_by_hand_and_through_several_persistences(ws):
    class Logged(CoagentFlowPersistence):
        def save_state(self, flow_uuid, method_name, state_data):
            super().save_state(flow_uuid, method_name.upper(), state_data)

    def save(flow, label):
        CoagentFlowPersistence(ws).save_state(flow.flow_id, label, flow.state)

    class Mixed(Flow):
        @start()
        @persist(CoagentFlowPersistence(ws))
        def begin(self):
            save(self, "by hand")
            other = CoagentFlowPersistence(ws)
            other.save_state("profile", "visit", other.load_state("profile") | {"visits": 1})

        @listen(begin)
        @persist(Logged(ws))
        def end(self):
            pass

    CoagentFlowPersistence(ws).save_state("profile", "seed", {"id": "profile"})
    (flow := Mixed()).kickoff()
    save(flow, "afterwards")

    assert [save["label"] for save in ws.thread(f"crewai/{flow.flow_id}").messages()] == [
        "by hand",
        "begin",
        "END",
        "afterwards",
    ]


class Later:
    def request_feedback(self, context, flow):
        raise HumanFeedbackPending(context=context)


class Approval(Flow):
    @start()
    @human_feedback(message="Refund?", provider=Later())
    def propose(self):
        self.state["refund"] = 40
        return "Refund 40"

    @listen(propose)
    def pay(self, answer):
        return self.state["refund"], answer.feedback


@pytest.mark.parametrize("shared", [True, False], ids=["one persistence", "two"])
def test_a_paused_flow_is_resumed_once(ws, shared):
    Approval(persistence=(first := CoagentFlowPersistence(ws))).kickoff(inputs={"id": "refund"})
    second = first if shared else CoagentFlowPersistence(ws)
    one, other = (Approval.from_pending("refund", each) for each in (first, second))

    assert one.resume("yes") == (40, "yes")

    with pytest.raises(StaleState):
        other.resume("no")
    assert CoagentFlowPersistence(ws).load_pending_feedback("refund") is None


@pytest.mark.parametrize("saved", [True, False], ids=["with @persist", "without"])
def test_a_late_answer_to_one_question_does_not_pass_for_the_next(ws, saved):
    class Twice(Flow):
        @start()
        @human_feedback(message="Refund?", provider=Later())
        def propose(self):
            return "Refund 40"

        @listen(propose)
        @human_feedback(message="Sure?", provider=Later())
        def confirm(self, answer):
            self.state["answer"] = answer.feedback

    persistence = CoagentFlowPersistence(ws)
    Twice = persist(persistence)(Twice) if saved else Twice
    Twice(persistence=persistence).kickoff(inputs={"id": "refund"})
    one, other = (Twice.from_pending("refund", persistence) for _ in range(2))
    one.resume("yes")

    with pytest.raises((RuntimeError, StaleState), match="has not loaded"):
        other.resume("no")
    state, pause = persistence.load_pending_feedback("refund")
    assert (state["answer"], pause.message) == ("yes", "Sure?")


def test_state_that_cannot_be_stored_is_refused_and_the_last_save_stays(ws):
    persistence = CoagentFlowPersistence(ws)
    persistence.save_state("f", "first", {"id": "f"})

    with pytest.raises(coagent.InvalidValue, match="client"):
        persistence.save_state("f", "second", {"id": "f", "client": object()})
    assert persistence.load_state("f") == {"id": "f"} and persistence.load_state("unknown") is None


@pytest.mark.parametrize("make", [CoagentFlowPersistence, tools])
async def test_an_async_workspace_is_refused(make):
    async with coagent.connect("memory://crewai") as ws:
        with pytest.raises(coagent.InvalidValue, match=r"sync\.connect"):
            make(ws)
