"""LangGraph's checkpointer interface, sync and async, over `Checkpoints`."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from functools import partial
from secrets import randbits
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from coagent import InvalidValue, Workspace
from coagent.integrations.langgraph.blocking import GraphLoop
from coagent.integrations.langgraph.checkpoints import Checkpoints
from coagent.integrations.langgraph.journal import Journal
from coagent.integrations.langgraph.serializer import ListedTypesSerializer
from coagent.loops import AnyWorkspace

T = TypeVar("T")
Job = Callable[[Checkpoints], Coroutine[Any, Any, T]]


class CoagentSaver(BaseCheckpointSaver[int]):
    """Checkpoints that every process of the workspace can resume from.

    `types` are the program's own classes that the state holds. A state class brings in those that it names.
    """

    def __init__(
        self, ws: AnyWorkspace, *, types: Iterable[type] = (), serde: SerializerProtocol | None = None
    ) -> None:
        if serde and types:
            raise InvalidValue("types configures the default serializer, so it cannot be given with serde.")
        super().__init__(serde=serde or ListedTypesSerializer(types))
        self._loop = GraphLoop(ws)
        self._journals: dict[str, Journal] = {}
        self._salt = randbits(62)  # tells this process's runs from others'

    def _checkpoints(self, ws: Workspace) -> Checkpoints:
        return Checkpoints(ws, self.serde, self._journals, self._salt)

    def _block(self, job: Job[T]) -> T:
        return self._loop.block(lambda ws: job(self._checkpoints(ws)))

    async def _run(self, job: Job[T]) -> T:
        return await self._loop.run(lambda ws: job(self._checkpoints(ws)))

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._block(lambda stored: stored.get(config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._run(lambda stored: stored.get(config))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return self._block(lambda stored: stored.history(config, channels))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await self._run(lambda stored: stored.history(config, channels))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        for match in self._block(lambda stored: stored.matching(config, filter, before, limit)):
            if found := self._block(partial(Checkpoints.get, config=match, fresh=False)):
                yield found

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        for match in await self._run(lambda stored: stored.matching(config, filter, before, limit)):
            if found := await self._run(partial(Checkpoints.get, config=match, fresh=False)):
                yield found

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self._block(lambda stored: stored.put(config, checkpoint, metadata, new_versions))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await self._run(lambda stored: stored.put(config, checkpoint, metadata, new_versions))

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._block(lambda stored: stored.put_writes(config, writes, task_id, task_path))

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await self._run(lambda stored: stored.put_writes(config, writes, task_id, task_path))

    def delete_thread(self, thread_id: str) -> None:
        self._block(lambda stored: stored.delete(thread_id))

    async def adelete_thread(self, thread_id: str) -> None:
        await self._run(lambda stored: stored.delete(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        self._block(lambda stored: stored.delete_runs(run_ids))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await self._run(lambda stored: stored.delete_runs(run_ids))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self._block(lambda stored: stored.copy(source_thread_id, target_thread_id))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self._run(lambda stored: stored.copy(source_thread_id, target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        self._block(lambda stored: stored.prune(thread_ids, strategy))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await self._run(lambda stored: stored.prune(thread_ids, strategy))
