import asyncio
import contextlib

import pytest

from coagent_transports import Interrupted, Replaced, Unreachable
from coagent_transports.conformance import append_numbers, read_log
from coagent_transports.jetstream.api import has_quorum
from coagent_transports.jetstream.consumer import Consumer
from coagent_transports.local import Link, LocalCluster


@pytest.fixture
def cluster(nats_binary, tmp_path, request):
    with LocalCluster(tmp_path, **getattr(request, "param", {})) as cluster:
        yield cluster


async def test_first_opens_through_different_nodes_agree_on_three_replicas(connect, cluster):
    for name in "abcde":
        transports = await asyncio.gather(*(connect(node.url, name) for node in cluster.nodes * 2))
        assert {transport.history for transport in transports} == {(await connect(cluster.url, name)).history}
    assert await transports[0].newest() is None
    (account,) = cluster.leader("e").monitor("jsz?streams=true&config=true")["account_details"]
    assert {stream["config"]["num_replicas"] for stream in account["stream_detail"]} == {3}


async def test_a_write_through_one_node_is_read_through_the_others(connect, cluster):
    writer, *readers = [await connect(node.url) for node in cluster.nodes]
    entries = await append_numbers(writer, 5)
    for number in range(20):
        await writer.put_blob(f"b-{number}", b"%d" % number)
        assert [await reader.get_blob(f"b-{number}") for reader in readers] == [b"%d" % number] * 2
    assert [await read_log(reader, 5) for reader in readers] == [entries] * 2


async def test_following_goes_on_while_no_consumer_can_be_made(connect, cluster, monkeypatch):
    async def refuse(*_):
        raise Interrupted("no answer")

    transport = await connect(cluster.url)
    entries = await append_numbers(transport, 40)
    monkeypatch.setattr(Consumer, "create", refuse)
    assert await read_log(transport, 40) == entries
    with pytest.raises(Replaced):
        await read_log(transport, 40, 5, entries[5].timestamp)


@pytest.mark.parametrize("cluster", [{"cuttable": False}], indirect=True)
async def test_a_rolling_restart_under_load_loses_nothing(connect, cluster, persist):
    transport, acknowledged, seen = await connect(cluster.url), [], []

    async def write():
        while True:
            await persist(transport.append, data := b"%d" % len(acknowledged))
            acknowledged.append(data)

    async def follow():
        async for batch in transport.follow():
            seen.extend(batch)

    tasks = [asyncio.create_task(write()), asyncio.create_task(follow())]
    for node in cluster.nodes:
        await asyncio.to_thread(node.stop)
        await asyncio.to_thread(cluster.start)
        goal = b"%d" % (len(acknowledged) + 5)
        while goal not in (entry.data for entry in seen):
            assert not any(task.done() for task in tasks), tasks
            await asyncio.sleep(0.02)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    count = int(goal) + 1
    assert list(dict.fromkeys(entry.data for entry in seen))[:count] == [b"%d" % n for n in range(count)]
    assert (await read_log(transport, len(seen)))[: len(seen)] == seen


@pytest.mark.parametrize("cluster", [{"cuttable": False}], indirect=True)
async def test_a_client_learns_of_the_nodes_that_its_url_leaves_out(connect, cluster, persist):
    with Link(cluster.nodes[0].url) as link:
        transport = await connect(link.url)
        link.cut()
        await persist(transport.append, b"elsewhere")
        assert (await read_log(transport, 1))[0].data == b"elsewhere"


async def test_clients_leave_a_leader_that_is_cut_off(connect, cluster, workspace, persist):
    (first,) = await append_numbers(await connect(cluster.url), 1)
    leader = cluster.leader(workspace)
    others = [node for node in cluster.nodes if node is not leader]
    with contextlib.ExitStack() as stack:
        # Links that are cut at first make sure that this client starts out on the leader.
        links = [stack.enter_context(Link(node.url)) for node in others]
        for link in links:
            link.cut()
        stranded = await connect(",".join(each.url for each in [leader, *links]))
        following = stranded.follow()
        await anext(following)
        majority = await connect(others[0].url)
        cluster.isolate(leader)
        for link in links:
            link.heal()
        waiting = asyncio.ensure_future(anext(following))
        with pytest.raises((Interrupted, Unreachable)):
            await stranded.append(b"without a quorum")
        await persist(majority.append, b"with a quorum")
        await persist(stranded.append, b"moved")
        second = (await waiting)[0]
        assert second == (await read_log(majority, 2, 1, first.timestamp))[0]
        assert cluster.leader(workspace) is not leader
        await following.aclose()


@pytest.mark.parametrize(
    ("leader", "seconds_since_heard", "expected"),
    [("a", [0.5, 60], True), ("a", [10, 60], False), ("a", [0, 0], False), ("", [0.5, 0.5], False)],
)
def test_a_report_counts_only_from_a_leader_in_touch_with_a_quorum(leader, seconds_since_heard, expected):
    replicas = [{"active": int(seconds * 10**9)} for seconds in seconds_since_heard]
    assert has_quorum({"cluster": {"name": "local", "leader": leader, "replicas": replicas}}) is expected
