import json

import pytest

from tests.context.chat import assert_valid, assistant, call, reasons, result, small_talk, user


async def test_of_near_duplicates_the_newest_stays(ws):
    case = await ws.case("ticket")
    older = case.note("Customer called  about the refund.")
    case.note("The customer called about the refund again!")
    ctx = await ws.context("refund", sources=[case])
    assert ctx.text.lower().count("customer called") == 1
    assert reasons(ctx.dropped) == {older.id: "duplicate"}


@pytest.mark.parametrize("word", ["50", "-40", "40.5", "not 40", "40?"])
async def test_texts_that_differ_in_one_word_both_stay(ws, word):
    opening = "After a long talk with the customer and the bank about the lost parcel, the refund is "
    assert not (await ws.context("refund", sources=[opening + "40", opening + word])).dropped


async def test_a_short_reply_is_never_a_duplicate(ws, thread):
    messages = [assistant("Book it?"), user("Yes"), assistant("By card?"), user("Yes")]
    await thread.append(*messages)
    assert (await ws.context("", sources=[thread])).messages == messages


@pytest.mark.parametrize("later", [0, 200])
async def test_a_long_tool_output_is_cut_to_its_relevant_part_and_names_the_whole(ws, thread, later):
    flights = [{"flight": f"HAT{n}", "to": "Oslo" if n == 700 else "Rome", "seats": n} for n in range(1500)]
    await thread.append(user("Look"), call("a"), result("a", json.dumps(flights)), *small_talk(later))
    ctx = await ws.context("Which flight goes to Oslo?", sources=[thread], budget=600)
    assert json.dumps(flights[700]) in ctx.text
    assert "the whole is message 2 of thread chat" in ctx.text
    assert [entry.key for entry in ctx.included if entry.cut] == ["1-2"]
    assert_valid(ctx.messages)


async def test_nothing_is_cut_when_all_of_it_fits(ws, thread):
    messages = [call("a"), result("a", "row of data\n" * 250), user("Thanks")]
    await thread.append(*messages)
    assert (await ws.context("", sources=[thread], budget=4000, count_tokens=len)).messages == messages


async def test_a_summary_stands_in_for_old_turns_which_can_still_be_recalled(ws, thread):
    await thread.append(user("My locker code is 7731"), *small_talk(60))
    await thread.summarize(lambda messages: "They made small talk", keep=2)
    ctx = await ws.context("zebra", sources=[thread])
    assert "- summary: They made small talk" in ctx.messages[0]["content"]
    assert ctx.messages[1:] == small_talk(60)[-2:]
    assert reasons(ctx.dropped) == {"0-58": "summarized"}
    assert "7731" in (await ws.context("locker", sources=[thread])).text


async def test_a_summarizer_runs_once_the_turns_outgrow_the_budget_and_its_result_is_reused(
    ws, other, thread
):
    asked = []

    def summarizer(messages):
        asked.append(messages)
        return "They made small talk"

    await thread.append(*small_talk(5))
    await ws.context("", sources=[thread], budget=400, summarizer=summarizer)
    assert not asked
    await thread.append(*small_talk(100, 5))
    for reader in (ws, ws, other):
        ctx = await reader.context(
            "", sources=[await reader.thread("chat")], budget=400, summarizer=summarizer
        )
        assert "They made small talk" in ctx.text
    assert len(asked) == 1


async def test_the_same_note_by_two_agents_is_no_duplicate(ws, other):
    for agent in (other, other, ws):
        (await agent.case("release")).note("I approve the release")
        await agent.flush()
    text = (await ws.context("Who approves?", sources=[await ws.case("release")])).text
    assert (text.count("note by rival"), text.count("note by me")) == (1, 1)
