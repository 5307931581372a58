"""Makes and inspects a workspace's two streams."""

import asyncio
import base64
import contextlib
import os
import time
from typing import NamedTuple

from ..protocol import Interrupted, Replaced, Unreachable, Unsuitable
from . import api
from .api import Json
from .connection import REQUEST_SECONDS, Connection, NoResponder
from .names import Names

ELECTION_SECONDS = 12.0
CREATE_SECONDS = 1.5  # of two simultaneous creations, a 2.10 cluster may answer only one
CLUSTER_REPLICAS = 3


class Extent(NamedTuple):
    first: int
    last: int
    holes: int


class Log:
    def __init__(self, connection: Connection, names: Names, info: Json) -> None:
        self.connection = connection
        self.names = names
        self.history = _history(info)
        self.subject = names.log_subject(self.history).encode()
        self.lone = info["config"]["num_replicas"] == 1 and not info.get("cluster", {}).get("name")

    async def extent(self) -> Extent:
        """On a cluster this may be out of date."""
        info = await api.call(self.connection, f"STREAM.INFO.{self.names.log}", repeat=True)
        if _history(info) != self.history:
            raise Replaced("the workspace's log was deleted and made anew")
        _check_led(info)
        state = info["state"]
        return Extent(state["first_seq"], state["last_seq"], state.get("num_deleted", 0))


def _check_led(info: Json) -> None:
    if not api.has_quorum(info):
        raise Unreachable("the workspace has no leader that is in touch with its replicas")


def _history(info: Json) -> str:
    history: str = info["config"].get("metadata", {}).get("coagent_history", "")
    if not (history.isascii() and history.isalnum()):
        raise Unsuitable(f"the stream {info['config']['name']} was not made by coagent")
    return history


async def open_log(connection: Connection, names: Names, replicas: int | None) -> Log:
    deadline = time.monotonic() + ELECTION_SECONDS
    while True:
        try:
            try:
                info = await api.call(connection, f"STREAM.INFO.{names.log}", repeat=True)
            except api.NotFound:
                info = await _create(connection, names, replicas)
            _check_led(info)
            return Log(connection, names, info)
        except (Unreachable, Interrupted) as error:
            if isinstance(error, NoResponder) and not connection.wire().info.get("jetstream"):
                raise Unsuitable("the server has no JetStream: start it with `jetstream {}` set") from None
            if time.monotonic() > deadline:
                raise Unreachable(f"cannot open the workspace: {error}") from None
        await asyncio.sleep(0.1)


async def _create(connection: Connection, names: Names, replicas: int | None) -> Json:
    """Make both streams. A 2.10 cluster lets the later of two simultaneous creations overwrite the settings
    of the earlier, so all who make the log must first agree on its history.
    """

    async def create(name: str, **settings: object) -> Json:
        config = {"name": name, "description": names.description, "storage": "file", "deny_delete": True}
        config["allow_direct"] = True
        config["discard"] = "new"  # given a size limit, it must refuse new data rather than drop old
        try:
            return await api.call(connection, f"STREAM.CREATE.{name}", config | settings, CREATE_SECONDS)
        except api.NameTaken:
            return await api.call(connection, f"STREAM.INFO.{name}", repeat=True)

    async def create_blobs(count: int) -> Json:
        subjects = [f"{names.blob_subjects}.>"]
        return await create(names.blobs, subjects=subjects, num_replicas=count, max_msgs_per_subject=1)

    try:
        blobs = await create_blobs(replicas or CLUSTER_REPLICAS)
    except api.NotClustered:
        if replicas:
            raise
        blobs = await create_blobs(1)

    proposals = f"{names.blob_subjects}.history"
    proposal = os.urandom(12).hex()
    await api.exchange(connection, f"{proposals}.{proposal}".encode(), proposal.encode(), REQUEST_SECONDS)
    first = await api.call(connection, f"STREAM.MSG.GET.{names.blobs}", {"next_by_subj": f"{proposals}.*"})
    history = base64.b64decode(first["message"]["data"]).decode()
    info = await create(
        names.log,
        subjects=[names.log_subject(history)],
        num_replicas=blobs["config"]["num_replicas"],
        metadata={"coagent_history": history},
    )
    with contextlib.suppress(Unreachable, Interrupted):
        await api.call(connection, f"STREAM.PURGE.{names.blobs}", {"filter": f"{proposals}.*"})
    return info
