"""Tasks in small graphs, and the handler that works on them."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from coagent import Claim, LeaseLost
from coagent_simulations.history import History, Violation
from coagent_simulations.workload import cases, leases
from coagent_simulations.workload.actor import Actor

ONCE = "each task completes once, after its parents"
TIRELESS: dict[str, Any] = {"max_attempts": 1000, "backoff": 0.001}


class Setback(Exception):
    """A handler's own failure."""


def _task(actor: Actor, id: str, after: list[str], kind: str = "plain") -> dict[str, Any]:
    payload = {"kind": kind, "notes": actor.current("work"), "text": actor.pad(id)}
    options = {"serial": "line", "delay": actor.plan.pace, "timeout": 2 * actor.plan.ttl, "priority": 1}
    some = {name: value for name, value in options.items() if actor.chance(0.15)}
    return {"title": id, "id": id, "after": after, "payload": payload, **TIRELESS, **some}


async def plan(actor: Actor) -> None:
    ids = [actor.label() for _ in range(actor.random.randint(1, 3))]
    tasks = [
        _task(
            actor,
            id,
            [other for other in ids[:index] if actor.chance(0.7)],
            "parent" if actor.chance(0.15) else "plain",
        )
        for index, id in enumerate(ids)
    ]
    if actor.chance(0.3):
        for task in tasks:
            with actor.call("board.add_nowait", after={task["id"]: task["after"]}):
                actor.ws.board.add_nowait(**task)
    else:
        with actor.call("board.add", after={task["id"]: task["after"] for task in tasks}):
            await actor.ws.board.add_many(tasks)


async def handle(actor: Actor, claim: Claim) -> int:
    """The result is the token of the claim that completed the task."""
    ws, id, payload = actor.ws, claim.task.id, claim.task.payload
    actor.journal.record("note", "granted", guard=id, token=claim.token, inputs=claim.inputs)
    actor.unpad(payload["text"])
    if payload["kind"] == "parent":
        child = f"{id}+"
        await ws.board.add_many([_task(actor, child, []) | {"serial": None, "parent": id}])
        await claim.wait_for([child])
    for parent, token in claim.inputs.items():
        notes = await ws.case((await ws.board.get(parent, fresh=False)).payload["notes"], fresh=False)
        if token not in notes.members(parent):
            actor.journal.violation(
                cases.WHOLE, f"Task {parent} is done, but what it wrote before is not here."
            )
    (await ws.case(payload["notes"], fresh=False)).add(id, claim.token)
    await actor.think()
    if actor.chance(0.1):
        raise Setback
    if actor.chance(0.3):
        await leases.write_fenced(actor, id, claim.token)
    if actor.chance(0.6):
        with suppress(LeaseLost), actor.call("claim.complete", task=id, token=claim.token):
            if actor.chance(0.5):
                await claim.complete(claim.token)
            else:
                async with ws.transaction() as tx:
                    tx.increment(f"completions/{id}")
                    tx.complete(claim, claim.token)
    return claim.token


async def audit(actor: Actor) -> None:
    with actor.call("board.view") as result:
        tasks = await actor.ws.board.list(limit=None)
        result["tasks"] = {task.id: [task.status, task.result] for task in tasks}
        counted = await actor.ws.records.list("completions/")
        result["completions"] = {record.key.partition("/")[2]: record.value for record in counted}


def check(history: History, outbox_within: float) -> Iterator[Violation]:
    view, reasons = history.last_result("board.view"), cases.must_survive(history, outbox_within)
    tasks, parents = view["tasks"], dict[str, list[str]]()
    for call in history.calls("board.add", "board.add_nowait"):
        parents |= call.arguments["after"]
        found = [id in tasks for id in call.arguments["after"]]
        is_sure = call.start in reasons or (call.name == "board.add" and call.outcome == "ok")
        if not all(found) and (is_sure or any(found)):
            yield call.breaks(
                cases.NOTHING_LOST, f"Of the tasks {list(call.arguments['after'])}, some are lost."
            )
        elif any(found) and not call.may_have_happened:
            yield call.breaks(
                ONCE, f"{call.name} raised {call.result['error']}, yet {call.arguments} was added."
            )
    cancelled = {call.arguments["task"] for call in history.calls("board.cancel") if call.may_have_happened}
    for id, (status, _) in tasks.items():
        if status != "done" and not (status == "cancelled" and id in cancelled):
            yield Violation(ONCE, f"Task {id} ended as {status}.")
    for id, count in view["completions"].items():
        if count != 1:
            yield Violation(ONCE, f"Task {id} was completed {count} times.")
    for call in history.succeeded("claim.complete"):
        id, token = call.arguments["task"], call.arguments["token"]
        if tasks.get(id) != ["done", token]:
            yield call.breaks(ONCE, f"Task {id} was completed under {token}, yet ended as {tasks.get(id)}.")
    tokens = defaultdict(list)
    for event in history.find("note", "granted"):
        if (id := event.data["guard"]) in parents and id in tasks:
            tokens[id].append(event.data["token"])
            if event.data["inputs"] != {parent: tasks[parent][1] for parent in parents[id]}:
                message = f"Task {id} began with {event.data['inputs']}, not the results of {parents[id]}."
                yield Violation(ONCE, message, event.time, event.process)
    for id, granted in tokens.items():
        if tasks[id] != ["done", max(granted)]:
            yield Violation(ONCE, f"Task {id} ended as {tasks[id]}, but its last claim was {max(granted)}.")
