"""Runs three nats-servers as one cluster."""

import contextlib
import os
import time
from collections.abc import Callable
from itertools import permutations
from pathlib import Path
from typing import Any, Self

from ..jetstream.names import Names
from .link import Link
from .ports import Port
from .server import START_SECONDS, LocalServer, ServerError

NODES = 3


class LocalCluster:
    """Routes between nodes pass through links that `isolate` cuts. `cuttable=False` leaves the links out,
    for measuring speed. `config` is added to each node's configuration.
    """

    def __init__(self, directory: str | os.PathLike[str], *, config: str = "", cuttable: bool = True) -> None:
        self._ports = [Port() for _ in range(NODES)]
        self._nowhere = Port()
        pairs = list(permutations(range(NODES), 2))
        self._links = {pair: Link(self._ports[pair[1]].number) for pair in pairs if cuttable}
        self._isolated: set[int] = set()
        self.nodes: list[LocalServer] = []
        for index, port in enumerate(self._ports):
            routes = [
                self._links[pair].port if cuttable else self._ports[pair[1]].number
                for pair in pairs
                if pair[0] == index
            ]
            # Nodes and clients must not learn of a way around the links.
            hidden = f'no_advertise: true, advertise: "127.0.0.1:{self._nowhere.number}"' if cuttable else ""
            node_config = f"""
                server_name: node-{index}
                cluster {{
                    name: local
                    listen: 127.0.0.1:{port.number}
                    routes: {[f"nats://127.0.0.1:{route}" for route in routes]}
                    {hidden}
                }}
                {config}
            """
            self.nodes.append(LocalServer(Path(directory, f"node-{index}"), config=node_config))
        self.url = ",".join(node.url for node in self.nodes)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        for link in self._links.values():
            link.close()

    def start(self) -> None:
        """Start the nodes that are down, and return once the cluster can take a new workspace."""
        for node in self.nodes:
            node.start()

        def is_ready(node: LocalServer, report: Any) -> bool:
            others = report.get("meta_cluster", {}).get("replicas", [])  # only the leader lists them
            return sum(other["current"] and not other.get("offline") for other in others) == NODES - 1

        self._find(is_ready, "the cluster did not form")

    def stop(self) -> None:
        for node in self.nodes:
            node.stop()

    def leader(self, workspace: str) -> LocalServer:
        """The node that leads a workspace's log, waiting out an election."""
        log = Names(workspace.encode(errors="surrogatepass")).log

        def leads(node: LocalServer, report: Any) -> bool:
            return any(
                stream["name"] == log and stream.get("cluster", {}).get("leader") == node.directory.name
                for account in report.get("account_details", [])
                for stream in account.get("stream_detail", [])
            )

        return self._find(leads, "the workspace has no leader")

    def _find(self, wanted: Callable[[LocalServer, Any], bool], failure: str) -> LocalServer:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            for index, node in enumerate(self.nodes):
                with contextlib.suppress(OSError):  # it is down or paused
                    if index not in self._isolated and wanted(node, node.monitor("jsz?streams=true", 1)):
                        return node
            time.sleep(0.05)
        raise ServerError(failure)

    def isolate(self, node: LocalServer) -> None:
        """Cut a node off from the others. Its clients still reach it."""
        if not self._links:
            raise ServerError("this cluster was made with cuttable=False")
        index = self.nodes.index(node)
        self._isolated.add(index)
        for pair, link in self._links.items():
            if index in pair:
                link.cut()

    def heal(self) -> None:
        self._isolated.clear()
        for link in self._links.values():
            link.heal()
