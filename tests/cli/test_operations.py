import json
import os
import sqlite3
import sys
import urllib.request
from contextlib import closing

import anyio
import nats
import pytest

from coagent_transports.jetstream.names import Names
from coagent_transports.local import LocalCluster, LocalServer


def findings(report):
    return {check["name"]: check["status"] for check in report["checks"]}


def test_an_export_restores_onto_nats(cli, nats_server, workspace):
    cli("task add A --id a")
    cli("export copy.db")
    assert "exists already" in cli.error("export copy.db")
    there = f"--url {nats_server.url} --workspace {workspace}"
    cli(f"restore copy.db {there}")
    assert cli.json(f"task show a {there}")["title"] == "A"
    assert "empty" in cli.error(f"restore copy.db {there}")


def test_what_is_pruned_or_deleted_leaves_the_file(cli, tmp_path):
    cli("task add private-title --id a")
    cli("task cancel a")
    cli("record put card private-number")
    assert cli.json("prune --older-than 1d") == {"pruned": 0}
    assert cli.json("prune --older-than 0") == {"pruned": 1}
    cli("delete record card")
    cli("compact")
    assert b"private" not in (tmp_path / ".coagent/state.db").read_bytes()


def test_repair_voids_a_damaged_entry(cli):
    cli("record put kept 1")
    assert "Nothing is damaged" in cli("repair")
    cli("record put spoiled 2")
    with closing(sqlite3.connect(".coagent/state.db")) as db, db:
        [(position, data)] = [
            row for row in db.execute("SELECT position, data FROM log_1") if b"spoiled" in row[1]
        ]
        db.execute(
            "UPDATE log_1 SET data = ? WHERE position = ?", (data.replace(b"spoil", b"SPOIL"), position)
        )
    assert "coagent repair" in cli.error("record list")
    assert cli.json("repair")["voided"] == [position]
    assert [record["key"] for record in cli.json("record list")["records"]] == ["kept"]


def test_server_runs_a_synced_server_until_it_is_stopped(cli, start, nats_binary):
    process = start("server --port 0 --json")
    server = json.loads(process.stdout.readline())
    assert server["url"].startswith("nats://127.0.0.1:")
    report = findings(cli.json("doctor --url", server["url"], "--monitor", server["monitor"]))
    assert [report[name] for name in ("version", "replicas", "limits", "sync")] == ["ok"] * 4
    assert "Another server uses" in start("server --port 0").communicate()[1]
    process.terminate()
    assert process.wait() == 0


def test_doctor_finds_settings_that_lose_data(cli, nats_binary, tmp_path):
    async def set_max_age(url):
        async with await nats.connect(url) as client:
            stream = await client.jetstream().stream_info(Names(b"default").log)
            await client.jetstream().update_stream(stream.config.evolve(max_age=86_400))

    with LocalServer(tmp_path / "nats", config='jetstream { store_dir: "." }') as server:
        assert findings(cli.json("doctor --url", server.url))["sync"] == "unknown"
        assert (
            findings(cli.json("doctor --url", server.url, "--monitor", server.monitor_url))["sync"]
            == "warning"
        )
        anyio.run(set_max_age, server.url)
        assert "max_age" in cli.error("doctor --url", server.url)


def test_doctor_vouches_for_a_cluster_only_once_it_has_seen_every_server(cli, nats_binary, tmp_path):
    def doctor(*nodes):
        monitors = [f"--monitor={node.monitor_url}" for node in nodes]
        return {check["name"]: check for check in cli.json("doctor --url", cluster.url, *monitors)["checks"]}

    with LocalCluster(tmp_path / "nats", cuttable=False) as cluster:
        report = doctor(cluster.nodes[0])
        assert report["replicas"]["detail"].startswith("3, ")
        assert report["sync"]["status"] == "unknown"
        assert report["sync"]["detail"].endswith("node-1, node-2")
        assert doctor(*cluster.nodes)["sync"]["status"] == "ok"


def test_ui_serves_the_workspace_until_it_is_stopped(cli, start):
    cli("task add A")
    process = start("ui --json")
    url = json.loads(process.stdout.readline())["url"]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}read/summary") as page:
        assert json.load(page)["overview"]["tasks"]["ready"] == 1
    process.terminate()
    assert (process.wait(), process.stderr.read()) == (0, "")


def test_doctor_finds_a_file_that_others_can_read(cli, tmp_path):
    cli("task add A")
    assert findings(cli.json("doctor"))["access"] == "ok"
    (tmp_path / ".coagent/state.db").chmod(0o644)
    assert findings(cli.json("doctor"))["access"] == "warning"


def test_a_command_is_stopped_when_its_lease_is_lost(start, nats_binary, tmp_path):
    program = "import os; print(os.getpid(), flush=True); input()"
    with LocalServer(tmp_path / "nats") as server:
        process = start(
            f"lease run deploy --ttl 1 --log-timeout 5 --url {server.url} --", sys.executable, "-c", program
        )
        child = int(process.stdout.readline())
        server.kill()
        assert process.wait() == 1
    assert "has ended" in process.stderr.read()
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)
