import asyncio

import pytest

import coagent
from tests.context.chat import reasons, small_talk


async def expire(case, field):
    while case.peek(field):
        await asyncio.sleep(0.02)


async def test_a_corrected_fact_shows_its_new_value_only_and_history_shows_both(ws):
    case = await ws.case("user")
    case.set("city", "Lisbon")
    await ws.context("city", sources=[case])
    case.set("city", "Porto")
    ctx = await ws.context("Is the city Lisbon?", sources=[case])
    assert "city: Porto" in ctx.text
    assert "Lisbon" not in repr([ctx.text, ctx.messages, ctx.included, ctx.dropped])
    assert [fact.value for fact in case.history("city")] == ["Lisbon", "Porto"]


async def test_a_conflict_shows_as_one_with_its_authors_and_agreement_does_not(ws, other):
    mine, theirs = await ws.case("ticket"), await other.case("ticket")
    for case, refund in ((mine, 40), (theirs, 55)):
        case.set("refund", refund)
        case.set("currency", "EUR")
    await other.flush()
    await ws.refresh()
    ctx = await ws.context("refund", sources=[mine])
    assert {entry.key: entry.kind for entry in ctx.included} == {"refund": "conflict", "currency": "fact"}
    assert all(part in ctx.text for part in ("refund: CONFLICT", "40 (by me", "55 (by rival"))


async def test_only_the_facts_that_were_shown_count_as_read(ws):
    writer = await ws.case("ticket")
    writer.set("shown", 1)
    writer.set("too_long", "word " * 500)
    case = await ws.case("ticket")
    ctx = await ws.context("", sources=[case], budget=200)
    assert reasons(ctx.dropped) == {"too_long": "over budget"}
    case.set("shown", 2)
    case.set("too_long", "short")
    assert list(case.conflicts()) == ["too_long"]


async def test_a_context_that_raises_has_read_nothing(ws):
    (await ws.case("ticket")).set("refund", 40)
    case = await ws.case("ticket")
    with pytest.raises(coagent.LimitExceeded):
        await ws.context("", pinned=[case], budget=5)
    case.set("refund", 50)
    assert list(case.conflicts()) == ["refund"]


@pytest.mark.parametrize("where", ["sources", "pinned"])
async def test_an_expired_fact_never_shows(ws, where):
    case = await ws.case("market")
    case.set("price", 1234, ttl=0.05)
    await expire(case, "price")
    ctx = await ws.context("price", **{where: [case]}, refresh=lambda fact: None)
    assert (ctx.text, reasons(ctx.dropped)) == ("", {"price": "expired"})


async def test_an_expired_fact_is_refreshed_and_stored_with_its_source_and_lifetime(ws):
    case = await ws.case("market")
    case.set("price", 1234, source="ticker", ttl=0.05)
    await expire(case, "price")
    ctx = await ws.context("price", sources=[case], refresh=lambda fact: fact.value + 1)
    assert "price: 1235" in ctx.text
    stored = case.history("price")[-1]
    assert (stored.value, stored.source) == (1235, "ticker")
    assert (stored.expires - stored.time).total_seconds() == pytest.approx(0.05, abs=1e-4)


async def test_a_value_written_during_a_refresh_wins(ws):
    case = await ws.case("market")
    case.set("price", 1234, ttl=0.05)
    await expire(case, "price")

    async def overtaken(fact):
        (await ws.case("market")).set("price", 7777)
        return 5555

    assert "price: 7777" in (await ws.context("price", sources=[case], refresh=overtaken)).text
    assert case.get("price") == 7777


async def test_a_record_shows_as_it_is_now(ws):
    await ws.records.put("balance", 1111)
    held = await ws.records.get("balance")
    await ws.records.put("balance", 2222, version=held.version)
    assert "- balance: 2222\n" in (await ws.context("", pinned=[held])).text
    await ws.delete("record", "balance")
    ctx = await ws.context("", pinned=[held])
    assert (ctx.text, reasons(ctx.dropped)) == ("", {"balance": "expired or deleted"})


@pytest.mark.parametrize("share", [0.2, 0.7])
@pytest.mark.parametrize("query", ["weather", "preference"])
async def test_memory_and_conversation_keep_their_shares_whichever_matches(ws, thread, share, query):
    case = await ws.case("user")
    for n in range(100):
        case.note(f"Preference number {n}")
    await thread.append(*small_talk(100))
    ctx = await ws.context(query, sources=[case, thread], budget=4000, count_tokens=len, memory_share=share)
    memory = sum(len(line) for line in ctx.text.splitlines() if "Preference" in line)
    assert memory / 4000 == pytest.approx(share, abs=0.07)


async def test_memory_decays_by_time_and_conversation_by_turns(ws, thread):
    case = await ws.case("user")
    note = case.note("Likes tea")
    await thread.append(*small_talk(3))

    async def scores(**half_lives):
        ctx = await ws.context("", sources=[case, thread], **half_lives)
        return {entry.key: entry.score for entry in ctx.included}

    usual, forgetful = await scores(), await scores(memory_half_life=1e-6)
    assert forgetful[note.id] < usual[note.id]
    assert forgetful["0"] == usual["0"]
    hasty = await scores(conversation_half_life=1)
    assert hasty["0"] == hasty["1"] / 2 == hasty["2"] / 4
