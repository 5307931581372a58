"""CrewAI: flow persistence, and the tools."""

import inspect
import weakref
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Lock
from types import FrameType
from typing import Any, Self

from crewai.flow import Flow
from crewai.flow.async_feedback.types import PendingFeedbackContext
from crewai.flow.persistence.base import FlowPersistence
from crewai.tools import BaseTool, tool
from pydantic import BaseModel, PrivateAttr

from coagent import InvalidValue, Workspace, sync
from coagent.integrations import saves
from coagent.integrations.saves import Save, StaleState
from coagent.loops import Loop
from coagent.tools import Tools

__all__ = ["CoagentFlowPersistence", "StaleState", "tools"]

CACHED_STATES = 64
FLOWS_PER_CONTEXT = 256


@dataclass
class _Place:
    """The save that one caller has last loaded or made."""

    save: str | None = None
    lock: Lock = field(default_factory=Lock)  # a flow's parallel methods save from threads of their own


Places = dict[tuple[Workspace, str], _Place]
_of_objects: dict[int, tuple[weakref.ref[Any], Places]] = {}  # flows and pauses cannot be hashed
_of_context: ContextVar[Places | None] = ContextVar("coagent.crewai.places", default=None)


def _places_of(owner: object) -> Places:
    key = id(owner)
    return _of_objects.setdefault(key, (weakref.ref(owner, lambda _: _of_objects.pop(key, None)), {}))[1]


def _calling_flows() -> Iterator[tuple[Flow[Any], FrameType]]:
    """Innermost first.

    One persistence serves every instance of a flow's class, and only the stack says which of them calls.
    Taking one for another would let it overwrite a save that it never saw.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if isinstance(flow := frame.f_locals.get("self"), Flow):
            yield flow, frame


def _of_loader() -> Places | None:
    """A mere look at the stored state does not bring a flow up to date."""
    flow, frame = next(_calling_flows(), (None, None))
    return _places_of(flow) if frame and frame.f_code.co_name == "kickoff_async" else None


def _of_saver(flow_id: str, state: object) -> Places | None:
    for flow, frame in _calling_flows():
        if flow.flow_id == flow_id:
            places = _places_of(flow)
            for pause in (flow.pending_feedback, *frame.f_locals.values()):
                if isinstance(pause, PendingFeedbackContext):  # `from_pending` loads before there is a flow
                    places |= _places_of(pause) | places
            return places
    for reference, places in list(_of_objects.values()):
        if isinstance(owner := reference(), Flow) and owner.state is state:
            return places
    return None


def _note_in_context(key: tuple[Workspace, str], place: _Place) -> _Place:
    others = [pair for pair in (_of_context.get() or {}).items() if pair[0] != key]
    _of_context.set(dict([*others[-FLOWS_PER_CONTEXT:], (key, place)]))
    return place


class CoagentFlowPersistence(FlowPersistence):
    """Each flow's saves are the thread `prefix + its id`. A stale save raises `StaleState`."""

    persistence_type: str = "CoagentFlowPersistence"
    prefix: str = "crewai/"
    _loop: Loop = PrivateAttr()
    _recent: OrderedDict[str, Save] = PrivateAttr(default_factory=OrderedDict)  # used on the loop alone

    def __init__(self, ws: sync.Workspace, /, **fields: Any) -> None:
        super().__init__(**fields)
        self._loop = Loop(_blocking(ws))

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return self  # it stands for a connection

    def init_db(self) -> None:
        """A thread needs no setting up."""

    def save_state(self, flow_uuid: str, method_name: str, state_data: dict[str, Any] | BaseModel) -> None:
        self._save(flow_uuid, method_name, state_data, state=_plain(state_data))

    def load_state(self, flow_uuid: str) -> dict[str, Any] | None:
        saved, _ = self._load(flow_uuid)
        return saved.get("state")

    def save_pending_feedback(
        self, flow_uuid: str, context: PendingFeedbackContext, state_data: dict[str, Any] | BaseModel
    ) -> None:
        self._save(
            flow_uuid, context.method_name, state_data, state=_plain(state_data), pending=context.to_dict()
        )

    def load_pending_feedback(self, flow_uuid: str) -> tuple[dict[str, Any], PendingFeedbackContext] | None:
        saved, id = self._load(flow_uuid)
        if not saved.get("pending"):
            return None
        pause = PendingFeedbackContext.from_dict(saved["pending"])
        _places_of(pause)[self._key(flow_uuid)] = _Place(id)
        return saved["state"], pause

    def clear_pending_feedback(self, flow_uuid: str) -> None:
        self._save(flow_uuid, "clear_pending_feedback", None, pending=None)

    def _key(self, flow: str) -> tuple[Workspace, str]:
        return self._loop.ws, self.prefix + flow

    def _load(self, flow: str) -> tuple[dict[str, Any], str | None]:
        async def read(ws: Workspace) -> Save | None:
            found = await saves.load(await ws.thread(self.prefix + flow))
            return found and self._remember(found)

        found = self._loop.block(read)
        place = _Place(found.id if found else None)
        if (places := _of_loader()) is None:
            _note_in_context(self._key(flow), place)
        else:
            places[self._key(flow)] = place
        return found.copy_of_state() if found else {}, place.save

    def _save(self, flow: str, label: str, source: object, **parts: Any) -> None:
        key = self._key(flow)
        if (places := _of_saver(flow, source)) is None:
            place = (_of_context.get() or {}).get(key) or _note_in_context(key, _Place())
        else:
            place = places.setdefault(key, _Place())

        async def write(ws: Workspace) -> None:
            thread, after = await ws.thread(self.prefix + flow), None
            if place.save:
                after = self._recent.pop(place.save, None) or await saves.load(thread)
                if after is None or after.id != place.save:
                    raise saves.stale(thread.name)
            made = await saves.save(thread, (after.state if after else {}) | parts, after, label)
            place.save = self._remember(made).id

        with place.lock:
            self._loop.block(write)

    def _remember(self, save: Save) -> Save:
        self._recent[save.id] = save
        if len(self._recent) > CACHED_STATES:
            self._recent.popitem(last=False)
        return save


def tools(ws: sync.Workspace, *, skills: Iterable[str] = (), ttl: float = 30) -> list[BaseTool]:
    """The board and case-file tools, for one agent."""
    functions = Tools(_blocking(ws), skills=skills, ttl=ttl).blocking_functions()
    made: list[BaseTool] = [tool(function) for function in functions]
    for each in made:
        each.cache_function = _never  # a crew's cache would answer a second claim_task with the first task
    return made


def _never(arguments: object = None, result: object = None) -> bool:
    return False


def _plain(state: dict[str, Any] | BaseModel) -> dict[str, Any]:
    return state.model_dump(mode="json", by_alias=True) if isinstance(state, BaseModel) else state


def _blocking(ws: sync.Workspace) -> sync.Workspace:
    if not isinstance(ws, sync.Workspace):
        raise InvalidValue(
            "CrewAI blocks its event loop in these calls. Open it with coagent.sync.connect()."
        )
    return ws
