"""What a person can do. Each action returns what to tell them, once it is in the log."""

from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct

from coagent import InvalidState, InvalidValue, Workspace, interventions
from coagent.plain import clip, dumps


class Typed(Struct, forbid_unknown_fields=True):
    """A value as it was typed. It is parsed here, since JavaScript would round large numbers."""

    text: str
    format: Literal["text", "json"]

    def value(self) -> Any:
        try:
            return self.text if self.format == "text" else msgspec.json.decode(self.text)
        except (ValueError, RecursionError) as error:
            raise InvalidValue(f"{error}. Correct it, or send it as text.") from None


class _Action(Struct, tag_field="action", tag=str.lower, forbid_unknown_fields=True):
    pass


class Retry(_Action):
    task: str

    async def do(self, ws: Workspace) -> str:
        await ws.board.retry(self.task)
        return f"Task {self.task!r} has a fresh set of attempts."


class Cancel(_Action):
    task: str

    async def do(self, ws: Workspace) -> str:
        _, outcome = await interventions.cancel(ws, self.task)
        return f"Task {self.task!r} {outcome}."


class Answer(_Action):
    run: str
    name: str
    answer: Typed

    async def do(self, ws: Workspace) -> str:
        answer = self.answer.value()
        if self.answer.format == "text" and interventions.is_worded_no(answer):
            raise InvalidValue(
                f"A program may take the text {answer!r} for a yes. Press No, or send it in quotes as JSON."
            )
        await interventions.answer(ws, self.run, self.name, answer)
        return f"Answered {clip(dumps(answer), 200)}."


class Resolve(_Action):
    run: str
    name: str
    result: Typed | None  # None if the effect did not happen

    async def do(self, ws: Workspace) -> str:
        if self.result is None:
            await ws.runs.resolve(self.run, self.name, retry=True)
            return f"Effect {self.name!r} will be tried again."
        await ws.runs.resolve(self.run, self.name, result=self.result.value())
        return f"Effect {self.name!r} is recorded as done."


class Settle(_Action):
    kind: Literal["case", "card"]
    name: str
    field: str
    replaces: list[str]  # the ids of the values that the page showed
    choice: str | Typed  # the id of the one to keep, or a new value

    async def do(self, ws: Workspace) -> str:
        await ws.refresh()  # while cut off this refuses, where a write would wait unseen
        case = await (ws.case(self.name) if self.kind == "case" else ws.board.card(self.name))
        current = {fact.id: fact for fact in case.values(self.field)}
        if not current.keys() & self.replaces:
            raise InvalidState(f"Someone replaced those values of {self.field!r} first. Nothing was written.")
        if isinstance(self.choice, Typed):
            case.set(self.field, self.choice.value(), replaces=self.replaces)
        elif kept := current.get(self.choice):
            # Written anew: two people who each only dropped the other's choice would leave no value.
            ttl = max((kept.expires - datetime.now(UTC)).total_seconds(), 0.001) if kept.expires else None
            case.set(self.field, kept.value, source=kept.source, ttl=ttl, replaces=self.replaces)
        else:
            raise InvalidState(f"Someone replaced that value of {self.field!r} first. Nothing was written.")
        await ws.refresh()
        if self.field in case.conflicts():
            return f"Saved, but {self.field!r} has another value that you had not seen."
        return f"Settled {self.field!r}."


Action = Retry | Cancel | Answer | Resolve | Settle
