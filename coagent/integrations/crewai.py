"""CrewAI: flow persistence, and the tools."""

from collections import OrderedDict
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Lock
from typing import Any, Self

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
KNOWN_INSTANCES = 256


@dataclass
class _Place:
    """The save that one kickoff has last loaded or made."""

    owner: object
    flow: str
    save: str | None = None
    loaded: bool = False
    paused: bool = False  # when it was loaded
    lock: Lock = field(default_factory=Lock)  # a flow's parallel methods save from threads of their own


# One persistence serves every instance of a flow's class, and is not told which of them calls. The context
# of a kickoff tells them apart, so that one's load does not let another overwrite what it never saw.
_loaded: ContextVar[tuple[_Place, ...]] = ContextVar("coagent.crewai.loaded", default=())


class CoagentFlowPersistence(FlowPersistence):
    """Each flow's saves are the thread `prefix + its id`. A stale save raises `StaleState`."""

    persistence_type: str = "CoagentFlowPersistence"
    prefix: str = "crewai/"
    _loop: Loop = PrivateAttr()
    _places: dict[str, _Place] = PrivateAttr(default_factory=dict)  # for callers that have not loaded
    _recent: OrderedDict[str, Save] = PrivateAttr(default_factory=OrderedDict)  # used on the loop alone
    # An instance that is kicked off again loads nothing, and is known by its state object. That is kept
    # here so that no other gets its id.
    _instances: OrderedDict[tuple[str, int], tuple[_Place, object]] = PrivateAttr(default_factory=OrderedDict)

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
        return self._load(flow_uuid).get("state")

    def save_pending_feedback(
        self, flow_uuid: str, context: PendingFeedbackContext, state_data: dict[str, Any] | BaseModel
    ) -> None:
        state, pending = _plain(state_data), context.to_dict()
        self._save(flow_uuid, context.method_name, state_data, state=state, pending=pending)

    def load_pending_feedback(self, flow_uuid: str) -> tuple[dict[str, Any], PendingFeedbackContext] | None:
        saved = self._load(flow_uuid)
        if not saved.get("pending"):
            return None
        return saved["state"], PendingFeedbackContext.from_dict(saved["pending"])

    def clear_pending_feedback(self, flow_uuid: str) -> None:
        self._save(flow_uuid, "clear_pending_feedback", None, pending=None)

    def _load(self, flow: str) -> dict[str, Any]:
        async def read(ws: Workspace) -> Save | None:
            found = await saves.load(await ws.thread(self.prefix + flow))
            return found and self._remember(found)

        found = self._loop.block(read)
        place = _Place(self._loop, flow, found.id if found else None, loaded=True)
        place.paused = bool(found and found.state.get("pending"))
        if self._places.get(flow, place).loaded:  # the kickoff that began a flow has no other place
            self._places[flow] = place
        _loaded.set((place, *_loaded.get()[: CACHED_STATES - 1]))
        return found.copy_of_state() if found else {}

    def _save(self, flow: str, label: str, source: object, **parts: Any) -> None:
        own = (place for place in _loaded.get() if place.owner is self._loop and place.flow == flow)
        earlier, _ = self._instances.get(instance := (flow, id(source)), (None, None))
        place = next(own, earlier) or self._places.setdefault(flow, _Place(self._loop, flow))

        async def write(ws: Workspace) -> None:
            thread, after = await ws.thread(self.prefix + flow), None
            if place.save:
                after = self._recent.pop(place.save, None) or await saves.load(thread)
                if after is None or after.id != place.save:
                    raise saves.stale(thread.name)
                if source is None and place.paused and not after.state.get("pending"):
                    raise saves.stale(thread.name)  # another instance in this context has resumed it
            made = await saves.save(thread, (after.state if after else {}) | parts, after, label)
            place.save = self._remember(made).id
            if source is not None:
                self._instances[instance] = place, source
                self._instances.move_to_end(instance)
                if len(self._instances) > KNOWN_INSTANCES:
                    self._instances.popitem(last=False)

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
