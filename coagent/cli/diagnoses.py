"""What `coagent doctor` looks at in each kind of store."""

import asyncio
import json
import shutil
import sqlite3
import statistics
import time
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any, Literal

from coagent import Unavailable, Workspace
from coagent_transports import NatsOptions, TransportError, resolve_url
from coagent_transports.address import parse_servers
from coagent_transports.checks import OLDEST_NATS_SERVER, is_recent_server
from coagent_transports.jetstream import api
from coagent_transports.jetstream.connection import Connection
from coagent_transports.jetstream.names import Names

LITTLE_ROOM = 256 * 2**20
NEARLY_FULL = 0.9
SAMPLES = 10
SLOW_SECONDS = 0.1
Json = dict[str, Any]


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warning", "failed", "unknown"]
    detail: str


def _size(size: float) -> str:
    return f"{size / 2**20:,.1f} MiB"


def of_file(url: str) -> list[Check]:
    path = Path(resolve_url(url))
    stat, free = path.stat(), shutil.disk_usage(path).free
    mode = f"{path} has mode {stat.st_mode & 0o777:o}"
    return [
        Check("version", "ok", f"SQLite {sqlite3.sqlite_version}"),
        Check("replicas", "ok", "one file; `coagent export` makes a copy"),
        Check("sync", "ok", "every write is synced"),
        Check("access", "warning", f"{mode}, so other users can read or change it")
        if stat.st_mode & 0o006
        else Check("access", "ok", mode),
        Check(
            "limits", "ok" if free > LITTLE_ROOM else "warning", f"{_size(stat.st_size)}; {_size(free)} free"
        ),
    ]


async def of_nats(url: str, workspace: str, options: Json, monitors: Sequence[str]) -> list[Check]:
    names = Names(workspace.encode())
    try:
        connection = await Connection.share(parse_servers(url), NatsOptions(**options))
        try:
            server = connection.wire().info
            streams = [await api.call(connection, f"STREAM.INFO.{name}") for name in (names.log, names.blobs)]
        finally:
            await connection.release()
    except TransportError as error:
        raise Unavailable(str(error)) from None
    pages = await asyncio.gather(*(asyncio.to_thread(_read_monitor, monitor) for monitor in monitors))
    seen = {page["server_name"]: page for page in pages if isinstance(page, dict)}
    failures = [page for page in pages if isinstance(page, Check)]
    holders = _holders(streams) or {server["server_name"]}
    return [
        _version({one["version"] for one in (server, *seen.values())}),
        _replicas(streams),
        *(list(_limits(streams)) or [_room(streams, server)]),
        *(failures or [_syncing(holders, seen)]),
    ]


def _version(versions: set[str]) -> Check:
    if old := sorted(version for version in versions if not is_recent_server(version)):
        return Check(
            "version", "failed", f"nats-server {old[0]} loses writes; use {OLDEST_NATS_SERVER} or later"
        )
    return Check("version", "ok", f"nats-server {', '.join(sorted(versions))}")


def _holders(streams: list[Json]) -> set[str]:
    """The names of the servers that keep a copy."""
    clusters = [stream.get("cluster", {}) for stream in streams]
    leaders = {cluster["leader"] for cluster in clusters if cluster.get("leader")}
    return leaders | {peer["name"] for cluster in clusters for peer in cluster.get("replicas", ())}


def _replicas(streams: list[Json]) -> Check:
    copies = min(stream["config"]["num_replicas"] for stream in streams)
    clusters = [stream.get("cluster", {}) for stream in streams]
    peers = [peer for cluster in clusters for peer in cluster.get("replicas", ())]
    if behind := sorted({peer["name"] for peer in peers if peer.get("offline") or not peer.get("current")}):
        return Check("replicas", "warning", f"{copies}, but offline or behind: {', '.join(behind)}")
    if copies < 3 and clusters[0].get("name"):
        return Check("replicas", "warning", f"{copies} on a cluster; it takes 3 to outlast a server's loss")
    return Check("replicas", "ok", f"{copies}, all current" if peers else "1, on a lone server")


def _limits(streams: list[Json]) -> Iterator[Check]:
    for stream in streams:
        config, state = stream["config"], stream["state"]
        name, capped = config["name"], False
        for limit, used in (("max_bytes", state["bytes"]), ("max_msgs", state["messages"])):
            capped |= config[limit] > 0
            if 0 < config[limit] * NEARLY_FULL < used:
                yield Check("limits", "warning", f"{name} is at {used:,} of its {limit}, {config[limit]:,}")
        if config["max_age"]:
            yield Check("limits", "failed", f"{name} has a max_age, and so drops data; remove it")
        if capped and config["discard"] != "new":
            yield Check("limits", "failed", f"{name} drops old data when it is full; set discard to new")
        if config["storage"] != "file":
            yield Check("limits", "failed", f"{name} is kept in memory; make it anew with file storage")


def _room(streams: list[Json], server: Json) -> Check:
    used = sum(stream["state"]["bytes"] for stream in streams)
    return Check("limits", "ok", f"{_size(used)} stored; max_payload {_size(server['max_payload'])}")


def _read_monitor(monitor: str) -> Json | Check:
    if not monitor.startswith(("http://", "https://")):
        return Check("sync", "failed", "--monitor takes a URL such as http://HOST:8222")
    try:
        with urllib.request.urlopen(f"{monitor.rstrip('/')}/varz", timeout=5) as page:
            facts = json.load(page)
        is_synced = facts["jetstream"]["config"].get("sync_always")
        return {"server_name": facts["server_name"], "version": facts["version"], "synced": is_synced}
    except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
        cause = getattr(error, "reason", type(error).__name__)  # the URL may hold a password
        where = monitor.rpartition("@")[2].removeprefix("http://").removeprefix("https://")
        return Check(
            "sync", "failed", f"the monitoring port did not show JetStream's settings ({where}: {cause})"
        )


def _syncing(holders: set[str], seen: dict[str, Json]) -> Check:
    """Each server has its own setting, so one says nothing of the others."""
    if lax := sorted(name for name in holders & seen.keys() if not seen[name]["synced"]):
        where = f" on {', '.join(lax)}" if len(holders) > 1 else ""
        advice = f"set sync_interval: always{where}"
        return Check("sync", "warning", f"a power cut can lose acknowledged writes; {advice}")
    if unseen := sorted(holders - seen.keys()):
        which = f" for each of {', '.join(unseen)}" if len(holders) > 1 else " of this server"
        return Check("sync", "unknown", f"clients cannot see it; pass --monitor http://HOST:8222{which}")
    return Check("sync", "ok", "every write is synced")


async def of_latency(ws: Workspace) -> Check:
    times = []
    for _ in range(SAMPLES):
        start = time.perf_counter()
        await ws._replica.reads.barrier()  # a real write that changes nothing
        times.append(time.perf_counter() - start)
    median = statistics.median(times)
    detail = f"a write takes {median * 1000:.1f} ms (slowest of {SAMPLES}: {max(times) * 1000:.1f} ms)"
    return Check("latency", "ok" if median < SLOW_SECONDS else "warning", detail)
