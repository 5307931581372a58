from datetime import UTC, datetime

import pytest

import coagent
from benchmarks.recall import recall
from coagent.context import Context, Passage, select
from coagent.context.index import Index
from tests.context.chat import assistant, quarter, reasons, small_talk, user


async def test_an_old_relevant_turn_is_recalled_with_its_answer_before_the_latest_turns(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        thread = await ws.thread("chat")
        await thread.append(
            user("Where were the refunds sent?"), assistant("To card 4417."), *small_talk(300)
        )
        ctx = await ws.context("refund", sources=[thread], budget=300)
    assert "user: Where were the refunds sent?\nassistant: To card 4417." in ctx.messages[0]["content"]
    assert ctx.messages[-1] == assistant("Idle chatter number 299 on weather")
    assert (reasons(ctx.included)["0"], reasons(ctx.included)["301"]) == ("relevant", "latest")


async def test_every_message_is_accounted_for_once(ws, thread):
    await thread.append(*small_talk(200), user("A refund is due"), *small_talk(200, 200))
    ctx = await ws.context("refund", sources=[thread], budget=200)
    spans = [[int(end) for end in entry.key.split("-")] for entry in ctx.included + ctx.dropped]
    assert sorted(n for span in spans for n in range(span[0], span[-1] + 1)) == list(range(401))
    assert {entry.reason for entry in ctx.dropped} == {"over budget", "not selected"}


@pytest.mark.parametrize("query", ["", "zebra", 'a" OR (b* NEAR -', "the"])
async def test_a_query_that_matches_nothing_gives_the_latest_turns(ws, thread, query):
    await thread.append(*small_talk(200))
    ctx = await ws.context(query, sources=[thread], budget=400, count_tokens=quarter)
    assert ctx.messages == small_talk(200)[-len(ctx.messages) :]
    assert 380 < ctx.tokens <= 400


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("退款到账了吗", "客户的退款已经在周二处理"),
        ("What did she buy?", "She bought a kayak"),
        ("mentorship", "I enjoy mentoring students"),
        ("cafe", "Meet me in the Café tonight"),
        ("возврат", "Возврат уже отправлен клиенту"),
        ("किताब", "मेरी किताब कहाँ है"),
        ("order_id", '{"order_id": 7}'),
    ],
)
async def test_words_match_in_other_forms_and_scripts(ws, thread, query, text):
    await thread.append(*small_talk(50), user(text), *small_talk(200, 50))
    assert text in (await ws.context(query, sources=[thread], budget=200)).text


async def test_the_speaker_whom_the_query_names_comes_first(ws, thread):
    for name in ("Ann", "Bob"):
        await thread.append(user("My hobby is a secret") | {"name": name}, *small_talk(40))
    ctx = await ws.context("What is Ann's hobby?", sources=[thread], budget=200)
    scores = {entry.key: entry.score for entry in ctx.included + ctx.dropped}
    assert scores["0"] > 1.5 * scores["41"]


async def test_a_new_message_is_all_that_gets_indexed(ws, thread, monkeypatch):
    await thread.append(*small_talk(600))
    await ws.context("refund", sources=[thread])
    indexed, extend = [], Index.extend
    monkeypatch.setattr(Index, "extend", lambda *given: (indexed.extend(given[1]), extend(*given)))
    await thread.append(user("The refund went out"))
    ctx = await ws.context("refund", sources=[await ws.thread("chat")])
    assert indexed == ["The refund went out"]
    assert ctx.messages[-1] == user("The refund went out")


async def test_messages_that_were_taken_away_never_come_back(ws, thread):
    await thread.append(user("first secret"), user("second secret"))
    await ws.context("secret", sources=[thread])
    await thread.pop()
    await thread.append(user("in its place"))
    assert (await ws.context("secret", sources=[thread])).text == "user: first secret\nuser: in its place"
    await ws.delete("thread", "chat")
    assert (await ws.context("secret", sources=[thread])).messages == []


async def test_a_thread_of_the_same_name_in_another_workspace_is_not_mistaken_for_ours(ws, thread, store):
    await thread.append(user("ours"))
    await ws.context("", sources=[thread])
    async with coagent.connect(store, "elsewhere", agent="me") as elsewhere:
        theirs = await elsewhere.thread("chat")
        await theirs.append(user("theirs"))
        assert (await ws.context("", sources=[theirs])).messages == [user("theirs")]


async def test_a_claim_gives_its_task_its_inputs_and_what_went_wrong_before(ws, thread):
    await ws.board.add("Find invoice", id="find")
    await ws.board.add("Send money", id="send", payload={"amount": 40}, after=["find"])
    await (await ws.board.claim("find")).complete("invoice 881")
    await (await ws.board.claim("send")).fail("bank closed")
    await thread.append(*small_talk(100))
    async with await ws.board.claim("send", wait=30) as claim:
        ctx = await ws.context("weather", sources=[thread, claim], budget=400)
    assert '- task: Send money\n  payload: {"amount": 40}' in ctx.text
    assert "- attempt 1 by me: failed: bank closed\n- result of find: invoice 881" in ctx.text


async def test_all_that_a_case_holds_can_be_shown(ws):
    case = await ws.case("ticket")
    case.set("due", datetime(2030, 1, 2, tzinfo=UTC), source="invoice 881")
    case.note("Called twice")
    case.add("tags", "vip")
    case.increment("calls", 2)
    case.text("draft").append("Dear customer")
    text = (await ws.context("", sources=[case, "Be brief"])).text
    shown = [
        "due: 2030-01-02T",
        "invoice 881",
        "Called twice",
        '["vip"]',
        "calls: 2",
        "Dear cus",
        "- Be brief",
    ]
    assert [part for part in shown if part not in text] == []


async def test_a_retriever_brings_its_source_and_the_time_it_was_fetched(ws):
    class Handbook:
        def retrieve(self, query):
            return [Passage(f"On {query}: 30 days", "handbook p. 4", datetime(2030, 1, 2, 3, 4, tzinfo=UTC))]

    ctx = await ws.context("refunds", sources=[Handbook()])
    assert "- handbook p. 4, fetched 2030-01-02 03:04 UTC: On refunds: 30 days" in ctx.text


async def test_each_stage_can_be_replaced(ws):
    async def no_secrets(items, request):
        return await select([item for item in items if "secret" not in item.text], request)

    def shout(items, request):
        return [item.but(text=item.text.upper()) for item in items]

    def first_only(items, request):
        for item in items[1:]:
            request.drop(item, "too late")
        return items[:1]

    def bare(items, request):
        return Context([], items[0].text, 1, [], [])

    options = {"sources": ["secret", "one", "two"], "select": no_secrets, "compress": shout}
    ctx = await ws.context("", **options, mind_time=first_only)
    assert "- ONE\n</data>" in ctx.text
    assert reasons(ctx.dropped) == {"secret": "not selected", "two": "too late"}
    assert (await ws.context("", **options, assemble=bare)).text == "ONE"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"sources": [7]}, "not int"),
        ({"pinned": [{"role": "user"}]}, "not dict"),
        ({"budget": -1}, "budget"),
        ({"memory_share": 2}, "memory_share"),
        ({"system": "x", "count_tokens": str.split}, "count_tokens"),
        ({"select": lambda items, request: None}, "select"),
        ({"refresh": "yes"}, "refresh"),
        ({"max_tokens": 5}, "no option 'max_tokens'. Its options are sources, .*budget, .*assemble.$"),
        ({"sources": []}, "given nothing"),
    ],
)
async def test_bad_arguments_are_named(ws, arguments, cause):
    with pytest.raises(coagent.InvalidValue, match=cause):
        await ws.context("query", **{"sources": ["text"]} | arguments)


async def test_a_source_that_was_not_awaited_is_named(ws):
    case = ws.case("ticket")
    with pytest.raises(coagent.InvalidValue, match="forget await"):
        await ws.context("query", sources=[case])
    await case


def test_the_sync_api_gives_the_same_context(store):
    with coagent.sync.connect(store) as ws:
        thread = ws.thread("chat")
        thread.append(user("Hello"))
        assert ws.context("", sources=[thread]).messages == [user("Hello")]


async def test_most_evidence_of_a_long_conversation_is_recalled(locomo):
    shares = (await recall(locomo[1], [2000]))[2000]
    assert sum(ours for _, ours in shares) / len(shares) >= 0.85
