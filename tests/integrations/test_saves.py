import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coagent
from coagent import values
from coagent.integrations import saves

scalars = st.sampled_from([None, 0, 1, 1.0, True, "", "a", "ab", b"a", (1,), (True,), float("nan")])
states = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=8,
)
rows = st.lists(st.sampled_from([0, 1, True, [0], [0, 1]]), max_size=7)
texts = st.text("ab", max_size=5)


@settings(max_examples=200)
@given(st.one_of(st.lists(kind, min_size=2, max_size=6) for kind in (states, rows, texts)))
def test_every_state_comes_back_exactly(sequence):
    async def check():
        async with coagent.connect("memory://saves") as ws:
            thread, last = await ws.thread("state"), None
            await thread.clear()
            for state in sequence:
                whole = {"ballast": "x" * 1000, "state": state}  # so that changes are stored, not the whole
                last = await saves.save(thread, whole, last)
                assert values.encode((await saves.load(thread)).state) == values.encode(whole)

    asyncio.run(check())


async def test_of_two_savers_that_loaded_the_same_state_one_is_refused(url, workspace):
    async with coagent.connect(url, workspace) as one, coagent.connect(url, workspace) as other:
        threads = [await ws.thread("state") for ws in (one, other)]
        first = await saves.save(threads[0], {"by": None}, None)

        ends = await asyncio.gather(
            *(saves.save(thread, {"by": n}, first) for n, thread in enumerate(threads)),
            return_exceptions=True,
        )

        (winner,) = [n for n, end in enumerate(ends) if isinstance(end, saves.Save)]
        assert isinstance(ends[1 - winner], saves.StaleState)
        assert (await saves.load(threads[1])).state == {"by": winner}


async def test_a_state_that_was_deleted_and_saved_again_is_not_built_on(workspace):
    async with coagent.connect("memory://saves", workspace) as ws:
        thread = await ws.thread("state")
        old = await saves.save(thread, ["old"], None)
        await ws.delete("thread", "state")
        await saves.save(thread, ["new"], None)

        with pytest.raises(saves.StaleState):
            await saves.save(thread, ["old", "more"], old)
        assert (await saves.load(thread)).state == ["new"]


async def test_storage_grows_in_step_with_the_state(workspace):
    async with coagent.connect("memory://saves", workspace) as ws:
        thread, last, state = await ws.thread("state"), None, {"messages": [], "report": ""}
        for turn in range(200):
            state["messages"].append({"turn": turn, "text": "x" * 1000})
            state["report"] += "y" * 1000
            last = await saves.save(thread, state, last)

        assert len(values.encode(await thread.messages())) < 1.5 * len(values.encode(state))
        assert (await saves.load(thread)).state == state


@pytest.mark.parametrize(
    "grow",
    [
        lambda items, new: [new, *items],
        lambda items, new: [*items[:-1], new, *items[-1:]],
        lambda items, new: [*items[-50:], new],
        lambda items, new: [*items[:1], *items[1:][-50:], new],
        lambda items, new: [new + "".join(items)],
        lambda items, new: ["".join(items).removesuffix("</end>") + new + "</end>"],
    ],
    ids=["newest first", "before the last", "window", "window after a head", "text's start", "text's middle"],
)
async def test_storage_grows_in_step_wherever_the_state_grows(workspace, grow):
    async with coagent.connect("memory://saves", workspace) as ws:
        thread, last, state = await ws.thread("state"), None, []
        for turn in range(200):
            last = await saves.save(thread, state := grow(state, f"{turn:03} " * 250), last)

        assert len(values.encode(await thread.messages())) < 2 * 200 * 1000
        assert (await saves.load(thread)).state == state


async def test_a_load_reads_few_of_many_saves(workspace):
    async with coagent.connect("memory://saves", workspace) as ws:
        thread, last, state = await ws.thread("state"), None, {"text": "x" * 1000}
        for count in range(200):
            last = await saves.save(thread, state | {"count": count}, last)

        loaded = await saves.load(thread)
        assert loaded.state["count"] == 199 and loaded.index - loaded.base < 20


async def test_a_conversation_is_not_taken_for_saved_state(workspace):
    async with coagent.connect("memory://saves", workspace) as ws:
        thread = await ws.thread("chat")
        await thread.append({"role": "user", "content": "Hi"})

        with pytest.raises(coagent.InvalidValue, match="its own name"):
            await saves.load(thread)
