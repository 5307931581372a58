"""The stores that chaos runs against, and what can be done to each."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

from coagent_simulations.chaos.worker import WORKSPACE
from coagent_transports.local import Link, LocalCluster, LocalServer, ServerError


class Harm(NamedTuple):
    """A fault that lasts until it is undone. A victim suffers one at a time."""

    victim: str
    name: str
    do: Callable[[], object]
    undo: Callable[[], object]


Choice = Callable[[Random], Harm | None]


@dataclass
class Setup:
    urls: dict[str, str]  # by agent
    link_harms: list[Choice] = field(default_factory=list)
    store_harms: list[Choice] = field(default_factory=list)


def _sqlite(folder: Path, agents: Sequence[str], stack: ExitStack) -> Setup:
    return Setup(dict.fromkeys([*agents, "audit"], str(folder / "state.db")))


def _link_harm(links: dict[str, list[Link]], name: str, random: Random) -> Harm:
    agent = random.choice(list(links))

    def to_all(method: Callable[[Link], None]) -> None:
        for link in links[agent]:
            method(link)

    harm = Link.cut if name == "cut link" else Link.stall
    return Harm(agent, name, partial(to_all, harm), partial(to_all, Link.heal))


def _through_links(routes: dict[str, list[LocalServer]], direct: str, stack: ExitStack) -> Setup:
    links = {
        agent: [stack.enter_context(Link(node.url)) for node in nodes] for agent, nodes in routes.items()
    }
    urls = {agent: ",".join(link.url for link in own) for agent, own in links.items()}
    return Setup(
        urls | {"audit": direct}, [partial(_link_harm, links, name) for name in ("cut link", "stalled link")]
    )


def _kill(server: LocalServer, role: str) -> Harm:
    return Harm("store", f"kill {role}", server.kill, server.start)


def _pause(server: LocalServer, role: str) -> Harm:
    return Harm("store", f"pause {role}", server.pause, server.resume)


def _nats(folder: Path, agents: Sequence[str], stack: ExitStack) -> Setup:
    server = stack.enter_context(LocalServer(folder / "nats"))
    setup = _through_links({agent: [server] for agent in agents}, server.url, stack)
    setup.store_harms += [lambda _: _kill(server, "server"), lambda _: _pause(server, "server")]
    return setup


def _cluster(folder: Path, agents: Sequence[str], stack: ExitStack) -> Setup:
    cluster = stack.enter_context(LocalCluster(folder / "nats"))
    nodes = cluster.nodes
    # Most agents keep to one node each, so they read through a deposed leader what others wrote elsewhere.
    routes = {agent: [nodes[n]] if n < len(nodes) else nodes for n, agent in enumerate(agents)}
    setup = _through_links(routes, cluster.url, stack)

    def isolate(node: LocalServer, role: str) -> Harm:
        return Harm("store", f"isolate {role}", partial(cluster.isolate, node), cluster.heal)

    def to_leader(harm: Callable[[LocalServer, str], Harm], _: Random) -> Harm | None:
        with suppress(ServerError):  # whether one is ever elected again is for the checks to say
            return harm(cluster.leader(WORKSPACE), "leader")
        return None

    setup.store_harms += [partial(to_leader, harm) for harm in (_kill, _pause, isolate)]
    setup.store_harms.append(
        lambda random: random.choice([_kill, _pause, isolate])(random.choice(nodes), "node")
    )
    return setup


SETUPS = {"sqlite": _sqlite, "nats": _nats, "cluster": _cluster}
