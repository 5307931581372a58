"""Case files: merged writes, which must survive whenever their writer was told so, or lived to send them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from math import inf
from typing import Any

from coagent_simulations.history import History, Operation, Violation
from coagent_simulations.workload.actor import Actor

FIELDS = ("owed", "verdict")
NOTHING_LOST = "no flushed write is lost"
NOT_OVERWRITTEN = "no unseen fact is overwritten"
WHOLE = "merged writes apply once, whole and in order"
MERGED = ("case.edit", "case.set", "board.add_nowait")
# A process's writes enter the log in order, so each of these shows that its earlier ones are there.
FLUSHING = ("flush", "records.write", "records.increment", "thread.append", "board.add")


async def edit(actor: Actor) -> None:
    case, label = await actor.ws.case(actor.current("case"), fresh=actor.chance(0.3)), actor.label()
    with actor.call("case.edit", case=case.name, label=label), case.edit():
        case.note(actor.pad(label))
        case.add("members", label)
        case.increment("count")
        case.text("text").append(f"{label} ")


async def revise(actor: Actor) -> None:
    case = await actor.ws.case(actor.current("case"), fresh=actor.chance(0.3))
    field = actor.random.choice(FIELDS)
    seen = [fact.value for fact in case.values(field)] if actor.chance(0.7) else []
    for _ in range(actor.random.randint(1, 2)):
        await actor.think()
        with actor.call("case.set", case=case.name, field=field, label=(label := actor.label()), seen=seen):
            case.set(field, label)
        seen = [*seen, label]


async def flush(actor: Actor) -> None:
    with actor.call("flush"):
        await actor.ws.flush()


async def audit(actor: Actor) -> None:
    await actor.ws.refresh()
    with actor.call("cases.view") as result:
        for name in await actor.ws.cases("case-"):
            case = await actor.ws.case(name, fresh=False)
            result[name] = {
                "notes": [actor.unpad(note.text) for note in case.notes()],
                "members": sorted(case.members("members")),
                "count": case.count("count"),
                "text": str(case.text("text")).split(),
                "values": [fact.value for field in FIELDS for fact in case.values(field)],
                "history": [fact.value for field in FIELDS for fact in case.history(field)],
            }


def must_survive(history: History, outbox_within: float) -> dict[int, str]:
    """Why each merged write may not be lost, by its start. A write that is absent may be."""
    flushed = {call.process: call.start for call in history.succeeded(*FLUSHING)}
    crashes = {event.process: event.time for event in history.find("fault", "crash")}
    pauses: dict[str, list[list[float]]] = defaultdict(list)
    for event in history.events:
        if event.kind == "fault" and event.name == "pause":
            pauses[event.process].append([event.time, inf])
        elif event.name == "over" and event.data["fault"] == "pause" and pauses[event.process]:
            pauses[event.process][-1][1] = event.time
    reasons = {}
    for call in history.succeeded(*MERGED):
        crash = crashes.get(call.process)
        if call.start < flushed.get(call.process, -1):
            reasons[call.start] = "it was flushed"
        elif crash is None:
            reasons[call.start] = "its process did not crash"
        else:
            paused = sum(
                max(0, min(end, crash) - max(start, call.time)) for start, end in pauses[call.process]
            )
            if (ran := crash - call.time - paused) > outbox_within:
                reasons[call.start] = f"its process ran for {ran:.1f} s more, and had an outbox"
    return reasons


def check(history: History, outbox_within: float) -> Iterator[Violation]:
    *views, final = history.succeeded("cases.view")
    for view in views:
        if differing := [name for name in final.result if view.result.get(name) != final.result[name]]:
            yield view.breaks(
                "replicas are identical", f"{view.process} has another {differing[0]} than a newcomer."
            )
    for name, case in final.result.items():
        notes = sorted(case["notes"])
        if not (notes == case["members"] == sorted(case["text"]) and len(notes) == case["count"]):
            yield Violation(WHOLE, f"The notes, set, text and counter of {name} disagree: {case}.")
    found = Counter(label for case in final.result.values() for label in (*case["notes"], *case["history"]))
    reasons, lost = must_survive(history, outbox_within), dict[str, str]()
    for call in history.calls("case.edit", "case.set"):
        label = call.arguments["label"]
        if not found[label]:
            lost[call.process] = label
            if call.start in reasons:
                yield call.breaks(NOTHING_LOST, f"{call.name} {label} is lost, though {reasons[call.start]}.")
        elif found[label] > 1:
            yield call.breaks(WHOLE, f"{call.name} {label} was applied {found[label]} times.")
        elif call.process in lost:
            yield call.breaks(WHOLE, f"{label} survived, but not the earlier {lost[call.process]}.")
    yield from _check_facts(
        [c for c in history.calls("case.set") if found[c.arguments["label"]]], final.result
    )


def _check_facts(writes: list[Operation], cases: dict[str, Any]) -> Iterator[Violation]:
    seen = {label for call in writes for label in call.arguments["seen"]}
    for call in writes:
        name, field, label = (call.arguments[key] for key in ("case", "field", "label"))
        stands = label in cases[name]["values"]
        if not stands and label not in seen:
            yield call.breaks(
                NOT_OVERWRITTEN, f"{field} = {label} in {name} is gone, yet no writer had read it."
            )
        elif stands and label in seen:
            yield call.breaks(
                WHOLE, f"{field} = {label} in {name} stands, yet a writer read and replaced it."
            )
