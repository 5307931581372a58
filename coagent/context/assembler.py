"""`ws.context`: gather the sources, and run the four stages over them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from inspect import signature
from itertools import count
from math import ceil, inf
from numbers import Real
from typing import TYPE_CHECKING, Any

from coagent import checks, limits
from coagent.callbacks import as_async
from coagent.context import assembly, compression, freshness, selection
from coagent.context.index import Index
from coagent.context.items import Context, Item
from coagent.context.messages import chat_messages, spelled_out
from coagent.context.request import Corpus, Request
from coagent.context.sources import read_source
from coagent.context.tokens import estimate_tokens
from coagent.context.transcripts import Transcript
from coagent.errors import InvalidValue
from coagent.threads import Thread

if TYPE_CHECKING:
    from coagent.workspace import Workspace

Function = Callable[..., Any]

KEPT_THREADS = 64
MESSAGE_TOKENS = 4  # what chat APIs add around each message
_FIRST_THREAD_SLOT = 2**32  # an item's place starts with its source's number, and threads come last


class Assembler:
    """One for each connection. It keeps the indexes of the threads that it read last."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._transcripts: dict[str, Transcript] = {}
        self._slots = count(_FIRST_THREAD_SLOT)
        self._memory: tuple[list[str], Index] = [], Index()

    async def __call__(
        self,
        query: str = "",
        *,
        sources: Iterable[object] = (),
        pinned: Iterable[object] = (),
        system: str | None = None,
        budget: int = 2000,
        count_tokens: Callable[[str], int] | None = None,
        message_tokens: int = MESSAGE_TOKENS,
        memory_share: float = 0.4,
        latest_share: float = 0.1,
        memory_half_life: float = 30 * 86_400,
        conversation_half_life: int = 4,
        refresh: Function | None = None,
        summarizer: Function | None = None,
        select: Function = selection.select,
        compress: Function = compression.compress,
        mind_time: Function = freshness.mind_time,
        assemble: Function = assembly.assemble,
        **unknown: object,
    ) -> Context:
        if unknown:
            known = ", ".join(list(signature(self).parameters)[1:-1])
            raise InvalidValue(f"context has no option {next(iter(unknown))!r}. Its options are {known}.")
        stages = {"select": select, "compress": compress, "mind_time": mind_time}
        optional = {"count_tokens": count_tokens, "refresh": refresh, "summarizer": summarizer}
        for name, fn in (stages | optional | {"assemble": assemble}).items():
            if not callable(fn) and not (fn is None and name in optional):
                raise InvalidValue(f"{name} must be a function, not {type(fn).__name__}.")
        request = Request(
            checks.text(query, "query", limits.VALUE_BYTES),
            None if system is None else checks.text(system, "system", limits.VALUE_BYTES),
            checks.integer(budget, "budget", minimum=0),
            estimate_tokens if count_tokens is None else _checked(count_tokens),
            checks.integer(message_tokens, "message_tokens", minimum=0),
            _share(memory_share, "memory_share"),
            _share(latest_share, "latest_share"),
            checks.duration(memory_half_life, "memory_half_life"),
            checks.integer(conversation_half_life, "conversation_half_life", minimum=1),
            refresh,
        )
        held = await self._gather(list(sources), list(pinned), request, summarizer)
        items: list[Item] = []
        for corpus in request.corpora:
            items += corpus.items
        for name, stage in stages.items():
            if name == "mind_time":  # pinned items are neither chosen nor cut, but they do expire
                items = [*held, *items]
            items = _items(await as_async(stage)(items, request), name)
        context = await as_async(assemble)(items, request)
        if not isinstance(context, Context):
            raise InvalidValue(f"assemble must return a Context, not {type(context).__name__}.")
        for item in request.shown:
            if item.case is not None:
                item.case.mark_read(item.facts)
        return context

    async def _gather(
        self, sources: list[object], pinned: list[object], request: Request, summarizer: Function | None
    ) -> list[Item]:
        """Fill the request's corpora, and return the pinned items."""
        if not sources and not pinned:
            raise InvalidValue(
                "context reads only what it is given, and was given nothing. "
                "Pass sources=[case, thread], with handles from ws.case(name) and ws.thread(name)."
            )
        found: list[Item] = []
        for slot, source in enumerate([*pinned, *sources]):
            is_pinned = slot < len(pinned)
            if not isinstance(source, Thread):
                items = await read_source(source, request.query, self._workspace)
                found += [item.but(place=(slot, row), pinned=is_pinned) for row, item in enumerate(items)]
            elif not is_pinned:
                found += await self._read_thread(source, request, summarizer)
            else:
                raise InvalidValue("A thread grows without bound, so it cannot be pinned. Put it in sources.")
        held = [item for item in found if item.pinned]
        taken = {(item.source, item.kind, item.key, item.text) for item in held}
        memory = []
        for item in found[len(held) :]:
            if (identity := (item.source, item.kind, item.key, item.text)) in taken:
                request.drop(item, compression.DUPLICATE)
            else:
                taken.add(identity)
                memory.append(item)
        request.corpora = [Corpus(memory, self._index(memory)), *request.threads.values()]
        return held

    def _index(self, memory: list[Item]) -> Index:
        texts = [item.searchable for item in memory]
        known, index = self._memory
        if texts[: len(known)] != known:
            known, index = [], Index()
        index.extend(texts[len(known) :])
        self._memory = texts, index
        return index

    async def _read_thread(self, thread: Thread, request: Request, summarizer: Function | None) -> list[Item]:
        """Add its turns to the request, and return its summary."""
        transcript = self._transcript(thread.name)
        info, corpus, unpaired = await transcript.read(thread)
        if summarizer and (keep := _worth_keeping(corpus, info.length, request)) is not None:
            await thread.summarize(summarizer, keep=keep)
            info, corpus, unpaired = await transcript.read(thread)
        request.threads.pop(transcript.source, None)
        request.threads[transcript.source] = corpus
        for index in unpaired:
            half = Item("turn", transcript.source, str(index), "", place=(transcript.slot, -2 - index))
            request.drop(half, "a tool call or result without its other half")
        if info.summary is None:
            return []
        text = "\n".join(map(spelled_out, chat_messages(info.summary.value)))
        return [Item("summary", transcript.source, "summary", text, "summary", place=(transcript.slot, -1))]

    def _transcript(self, name: str) -> Transcript:
        transcript = self._transcripts.pop(name, None)
        self._transcripts[name] = transcript or Transcript(name, next(self._slots), self._workspace.agent)
        if len(self._transcripts) > KEPT_THREADS:
            del self._transcripts[next(iter(self._transcripts))]
        return self._transcripts[name]


def assembler_for(workspace: Workspace) -> Assembler:
    return Assembler(workspace)


def _worth_keeping(corpus: Corpus, length: int, request: Request) -> int | None:
    """Once the turns after the summary outgrow the budget, how many messages fill half of it."""
    tokens, keep = 0, 0
    turns = corpus.items[corpus.summarized :]
    for turn in reversed(turns):
        tokens += request.count_tokens(turn.text)
        if not keep or tokens <= request.budget / 2:
            keep = length - turn.indexes[0]
        if tokens > request.budget:
            return keep if len(turns) > 1 else None
    return None


def _share(given: object, what: str) -> float:
    if isinstance(given, bool) or not isinstance(given, int | float) or not 0 <= given <= 1:
        raise InvalidValue(f"{what} must be a number from 0 to 1, not {given!r}.")
    return given


def _items(returned: object, stage: str) -> list[Item]:
    items: list[Any] = list(returned) if isinstance(returned, Iterable) else [returned]
    for item in items:
        if not isinstance(item, Item):
            raise InvalidValue(f"{stage} must return Item objects, not {type(item).__name__}.")
    return items


def _checked(count_tokens: Function) -> Callable[[str], int]:
    def counted(text: str) -> int:
        tokens = count_tokens(text)
        if not isinstance(tokens, Real) or not 0 <= float(tokens) < inf:
            raise InvalidValue(f"count_tokens must return a number of tokens, not {tokens!r:.60}.")
        return ceil(float(tokens))

    return counted
