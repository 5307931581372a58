"""Stage 4: fill the budget, and never pass it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from math import inf

from coagent.context.compression import DUPLICATE
from coagent.context.items import ChatMessage, Context, Entry, Item
from coagent.context.layout import lay_out, written
from coagent.context.messages import spelled_out, tool_calls
from coagent.context.request import Request, last_asked
from coagent.context.transcripts import span
from coagent.errors import LimitExceeded

ITEM_SHARE = 0.25  # the most that one long item gets before all others have had their chance
AT_HAND_SHARE = 0.5  # for the task, and for the exchange that is under way
SHORT = 128  # tokens: an item is not cut below this for the sake of lesser ones
SMALLEST_CUT = 64  # tokens
LONGEST_TOKEN = 64  # characters; a longer text than this allows is not worth counting
PATIENCE = 12  # items in a row that do not fit, before a nearly full budget counts as full


async def assemble(items: Sequence[Item], request: Request) -> Context:
    packing = _Packing(items, request)
    ranked = sorted((item for item in items if not item.pinned), key=lambda item: (item.score, item.place))[
        ::-1
    ]
    talk = [item for item in ranked if item.kind in ("turn", "summary")]
    memory = [item for item in ranked if item.kind not in ("turn", "summary")]
    room = packing.room
    packing.take((item for item in memory if item.kind == "task"), room * AT_HAND_SHARE)
    packing.take_latest(room * request.latest_share, room * AT_HAND_SHARE)
    packing.take(memory, room * request.memory_share if talk else inf)
    packing.take(talk, inf)
    packing.take(memory, inf)
    packing.lengthen()
    return packing.finish()


class _Packing:
    """Items are chosen by their own counts, and the whole is then counted, since counts do not add up."""

    def __init__(self, items: Sequence[Item], request: Request) -> None:
        self._request = request
        self._offered = {item.place: item for item in items if not item.pinned}
        self._pinned = [item for item in items if item.pinned]
        self._conversation = request.conversation
        self._chosen: dict[tuple[int, int], Item] = {}  # most wanted first
        self._costs: dict[tuple[int, int], float] = {}  # of each item whole
        self._spent: dict[tuple[int, int], float] = {}
        needed = self._count(*lay_out(request.system, self._pinned, []))
        if needed > request.budget:
            raise LimitExceeded(
                f"The system text and pinned items need {needed:,} tokens, and the budget is "
                f"{request.budget:,}. Raise the budget, or move some of them to sources."
            )
        self.room: float = request.budget - needed
        self._longest = max(self.room * ITEM_SHARE, SHORT)

    def take(self, items: Iterable[Item], allowance: float) -> None:
        misses = 0
        for item in items:
            if item.place not in self._chosen:
                cost = self._add(item, allowance, self._longest)
                allowance -= cost or 0
                misses = misses + 1 if cost is None else 0
                if misses > PATIENCE and min(allowance, self.room) < SMALLEST_CUT:
                    return

    def take_latest(self, allowance: float, at_hand: float) -> None:
        """The last turn, the user's last message and what it answers, then backwards while the share lasts.

        The tool calls made since that message are the work at hand, and get the larger share.
        """
        asked = last_asked(self._conversation)
        for turn in (*self._conversation[-1:], *([asked] if asked else [])):
            if turn.place in self._offered and turn.place not in self._chosen:
                self._add(self._offered[turn.place], inf, max(self.room * AT_HAND_SHARE, SHORT))
        answered = self._offered.get((asked.place[0], asked.place[1] - 1)) if asked else None
        if answered and answered.kind == "turn":  # "Yes" means nothing without it
            self._add(answered, self.room * AT_HAND_SHARE, self._longest)
        spent = 0.0
        for turn in self._from_the_end(self._offered):
            share = max(allowance, at_hand) if asked and turn.place > asked.place else allowance
            cost = self._spent.get(turn.place) or self._add(turn, share - spent, self._longest)
            if cost is None:
                return
            spent += cost

    def lengthen(self) -> None:
        """Give what is left to the items that were cut."""
        for place in [place for place, item in self._chosen.items() if item.cut and place in self._offered]:
            if self.room > SMALLEST_CUT:
                self._add(self._offered[place], inf)

    def _add(self, item: Item, most: float, longest: float = inf) -> float | None:
        """Choose the item if it fits in `most`, cut to `longest` if it can be, and return its cost."""
        spent = self._spent.get(item.place, 0)
        most = min(most, self.room + spent)
        if item.place not in self._costs:
            self._costs[item.place] = self._cost(item)
        fitted, cost = self._fitted(item, min(most, longest))
        if cost > most:
            return None
        self.room += spent - cost
        self._chosen[item.place], self._spent[item.place] = fitted, cost
        return cost

    def _fitted(self, item: Item, limit: float) -> tuple[Item, float]:
        fitted, cost, characters = item, self._costs[item.place], len(item.text)
        for _ in range(4):
            if cost <= limit or item.shorten is None or limit < SMALLEST_CUT:
                break
            characters = int(min(characters, len(fitted.text)) * limit / cost * 0.95)
            fitted = item.shorten(item, characters)
            cost = self._cost(fitted)
        return fitted, cost

    def _cost(self, item: Item) -> float:
        if len(item.text) > LONGEST_TOKEN * self._request.budget:
            return len(item.text) / 4
        return self._request.count_tokens(written(item) + "\n")

    def _from_the_end(self, among: dict[tuple[int, int], Item]) -> Iterator[Item]:
        """The conversation backwards, as far as it is unbroken."""
        for turn in reversed(self._conversation):
            if turn.place in among:
                yield among[turn.place]
            elif not ((entry := self._request.dropped.get(turn.place)) and entry.reason == DUPLICATE):
                return

    def _count(self, messages: list[ChatMessage], text: str) -> int:
        count = self._request.count_tokens
        parts = [spelled_out(message) for message in messages]
        parts += [call["id"] for message in messages for call in tool_calls(message)]
        parts += [message[key] for message in messages for key in ("name", "tool_call_id") if key in message]
        framing = self._request.message_tokens * len(messages)
        return max(count(text) if text else 0, sum(map(count, parts)) + framing)

    def finish(self) -> Context:
        request, chosen = self._request, self._chosen
        while True:
            latest = list(self._from_the_end(chosen))[::-1]
            places = {turn.place for turn in latest}
            others = [*self._pinned, *(item for item in chosen.values() if item.place not in places)]
            messages, text = lay_out(request.system, others, latest)
            tokens = self._count(messages, text)
            if tokens <= request.budget:
                break
            self._shed(tokens - request.budget)
        included = [Entry.of(item, "pinned" if item.pinned else item.reason or "selected") for item in others]
        included += [Entry.of(turn, "latest") for turn in latest]
        for item in chain(others, latest):
            request.show(item)
        for place, item in self._offered.items():
            if place not in chosen:
                request.drop(item, "over budget")
        return Context(messages, text, tokens, included, [*request.dropped.values(), *self._passed_over()])

    def _shed(self, excess: float) -> None:
        """Take out the least wanted. Half at a time, as their headings and framing go with them."""
        freed = 0.0
        while self._chosen and freed <= excess / 2:
            place, item = self._chosen.popitem()
            spent = self._spent.pop(place)
            self.room += spent
            limit = spent - excess - 1
            if (
                not freed
                and item.shorten
                and limit >= SMALLEST_CUT
                and self._add(self._offered[place], limit)
            ):
                return
            freed += spent + self._request.message_tokens

    def _passed_over(self) -> Iterator[Entry]:
        """What no stage spoke of. Turns come in runs, since a thread may have a great many."""
        known = self._offered.keys() | self._request.dropped.keys()
        for corpus in self._request.corpora:
            items = corpus.items
            if not corpus.is_thread:
                yield from (Entry.of(item, "not selected") for item in items if item.place not in known)
            elif items:
                start = 0
                rows = sorted(row for slot, row in known if slot == items[0].place[0] and row >= 0)
                for end in [*rows, len(items)]:
                    middle = min(max(corpus.summarized, start), end)
                    for first, stop, why in ((start, middle, "summarized"), (middle, end, "not selected")):
                        if first < stop:
                            key = span(items[first].indexes[0], items[stop - 1].indexes[-1])
                            yield Entry("turn", items[0].source, key, why)
                    start = end + 1
