"""What the dashboard's server refuses, and what it says when it was not the first to act."""

import asyncio
import json
import signal
import sys
from datetime import timedelta
from urllib.parse import urlsplit

import httpx2
import pytest

import coagent
from coagent.ui import live
from coagent_transports.local import Link


async def until(client, view, holds, **query):
    """Reads a view at each notice, as the page does."""
    async with client.stream("GET", "changes") as changes:
        async for line in changes.aiter_lines():
            if line.startswith("data:"):
                response = await client.get(f"read/{view}", params=query)
                if response.is_success and holds(response.json()):
                    return response.json()
    pytest.fail("the stream of changes ended")


def keep(fact, facts):
    shown = [each.id for each in facts]
    return {
        "action": "settle",
        "kind": "case",
        "name": "c",
        "field": "f",
        "replaces": shown,
        "choice": fact.id,
    }


async def test_every_request_needs_the_token_and_our_host_and_origin(ws, client, dashboard):
    await ws.board.add("Secret", id="a")
    address = urlsplit(dashboard)
    assert address.hostname == "127.0.0.1"
    root = f"http://{address.netloc}"
    refused = [
        *((base, {}) for base in (f"{root}/", f"{dashboard[:-2]}/", f"{dashboard[:-1]}x/", f"{root}/é/")),
        *((dashboard, {"Origin": origin}) for origin in ("null", "http://other.test", "http://127.0.0.1:1")),
        *((dashboard, {"Host": host}) for host in (f"other.test:{address.port}", "127.0.0.1")),
    ]
    for base, headers in refused:
        responses = [
            await client.get(base + p, headers=headers) for p in ("", "main.js", "read/board", "changes")
        ]
        responses.append(
            await client.post(f"{base}act", headers=headers, json={"action": "cancel", "task": "a"})
        )
        assert [response.status_code for response in responses] == [403] * 5, (base, headers)
    assert (await ws.board.get("a")).status == "ready"

    host = f"localhost:{address.port}"
    response = await client.get("", headers={"Host": host, "Origin": f"http://{host}"})
    assert response.status_code == 200
    assert "default-src 'none'; script-src 'self';" in response.headers["content-security-policy"]


async def test_bad_requests_are_refused_with_their_cause(ws, client):
    await ws.board.add("Ready", id="a")
    for response, status, cause in [
        (await client.get("..%2Fguard.py"), 404, "no page"),
        (await client.get("read/nothing"), 404, "no view"),
        (await client.get("read/board?limit=1001"), 400, "limit"),
        (await client.get("read/task?name=b"), 404, "no task 'b'"),
        (await client.get("read/case?name=b"), 404, "no case 'b'"),
        (await client.post("act", content="{"), 400, "truncated"),
        (await client.post("act", content=b'{"action": "retry", "task": "\xff"}'), 400, "UTF-8"),
        (await client.post("act", json={"action": "delete"}), 400, "delete"),
        (await client.post("act", json={"action": "retry", "task": "a"}), 409, "ready"),
        (await client.post("act", content=b" " * (2**20 + 1)), 413, "1 MiB"),
    ]:
        assert (response.status_code, cause in response.json()["error"]) == (status, True), response.text


async def test_a_late_answer_is_told_who_was_first(ws, client, ask):
    await ask("refund", "How many?")
    await ws.runs.answer("refund", "approve", 1)
    answer = {"text": "true", "format": "json"}
    response = await client.post(
        "act", json={"action": "answer", "run": "refund", "name": "approve", "answer": answer}
    )
    assert response.json() == {"error": "worker answered first, with 1, so yours was not recorded."}


async def test_a_typed_no_is_not_sent_as_a_yes(ws, client, ask):
    await ask("refund", "Refund $40?")
    action = {"action": "answer", "run": "refund", "name": "approve"}
    response = await client.post("act", json=action | {"answer": {"text": "No", "format": "text"}})
    assert (response.status_code, len(await ws.runs.questions())) == (400, 1)
    response = await client.post("act", json=action | {"answer": {"text": '"No"', "format": "json"}})
    assert response.json() == {"message": 'Answered "No".'}


async def test_a_kept_value_has_its_type_source_and_expiry_and_a_late_choice_writes_nothing(ws, client):
    facts = [(await ws.case("c")).set("f", (n, b"x"), source=f"invoice {n}", ttl=3600) for n in range(2)]
    await ws.flush()
    assert (await client.post("act", json=keep(facts[0], facts))).status_code == 200
    assert (await client.post("act", json=keep(facts[1], facts))).status_code == 409
    (kept,) = (await ws.case("c")).values("f")
    assert (kept.value, kept.source, kept.author) == ((0, b"x"), "invoice 0", "person")
    assert abs(kept.expires - facts[0].expires) < timedelta(minutes=1)


async def test_what_was_there_before_the_start_is_shown_and_what_is_deleted_goes(
    ws, serving, store, disagree
):
    await disagree("c", "f", 1, 2)
    await ws.board.add_many([{"title": "A", "id": "a"}, {"title": "B", "id": "b", "after": ["a"]}])
    async with serving(store) as url, httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as client:
        await until(client, "summary", lambda summary: summary["conflicts"] == 1)
        await until(client, "activity", lambda feed: "a" in [row["event"]["name"] for row in feed["items"]])
        (await ws.board.card("a")).resolve("title", "Renamed")
        await ws.board.cancel("b")
        await ws.delete("task", "b")
        await ws.delete("case", "c")
        await until(client, "attention", lambda found: found["conflicts"]["total"] == 0)
        await until(client, "dependencies", lambda g: [n["task"]["title"] for n in g["nodes"]] == ["Renamed"])
        assert (await client.get("read/cases")).json()["total"] == 0
        assert (await client.get("read/task?name=a")).json()["dependents"]["total"] == 0


async def test_a_hub_and_large_values_give_small_answers(ws, client):
    await ws.board.add("Hub", id="hub", payload=["x" * 100] * 10_000)
    await ws.board.add_many({"title": "Spoke", "after": ["hub"]} for _ in range(500))
    graph = await until(client, "dependencies", lambda graph: graph["total"] == 501)
    (hub,) = [node for node in graph["nodes"] if node["task"]["id"] == "hub"]
    assert len(graph["nodes"]) - 1 + hub["hidden"] == 500 and len(graph["nodes"]) == 13
    response = await client.get("read/task?name=hub")
    assert response.json()["payload"]["clipped"] and len(response.content) < 50_000


async def test_an_outage_is_shown_over_the_last_state(nats_server, workspace, serving, monkeypatch):
    monkeypatch.setattr(live, "PROBE", 0.3)
    with Link(nats_server.url) as link:
        async with (
            coagent.connect(nats_server.url, workspace=workspace) as ws,
            serving(link.url, workspace=workspace) as url,
            httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as client,
        ):
            await ws.board.add("Before")
            await until(client, "board", lambda board: board["columns"]["ready"]["total"] == 1)
            link.cut()
            await ws.board.add("During")
            summary = await until(client, "summary", lambda summary: not summary["in_reach"])
            assert summary["overview"]["tasks"]["ready"] == 1
            link.heal()
            await until(client, "summary", lambda s: s["in_reach"] and s["overview"]["tasks"]["ready"] == 2)


async def test_the_command_prints_its_url_and_stops_cleanly_under_an_open_page(tmp_path):
    store = str(tmp_path / "state.db")
    async with coagent.connect(store) as ws:
        await ws.board.add("First")
        command = [sys.executable, "-m", "coagent", "--url", store, "ui", "--json"]
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe)
        try:
            url = json.loads(await process.stdout.readline())["url"]
            async with httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as client:
                await ws.board.add("Second")
                await until(client, "board", lambda board: board["columns"]["ready"]["total"] == 2)
                async with client.stream("GET", "changes") as changes:
                    process.send_signal(signal.SIGTERM)
                    await changes.aread()
            assert (await process.stderr.read(), await process.wait()) == (b"", 0)
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()


async def test_a_conflict_goes_when_a_value_runs_out(ws, serving, store, monkeypatch):
    monkeypatch.setattr(live, "PROBE", 0.2)
    async with serving(store) as url, httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as client:
        (await ws.case("c")).set("f", "lasting")
        (await ws.case("c")).set("f", "passing", ttl=0.5)
        await ws.flush()
        await until(client, "activity", lambda feed: [row["times"] for row in feed["items"]] == [2])
        await until(client, "case", lambda case: case["conflicts"]["total"] == 0, name="c")
        await until(client, "summary", lambda summary: summary["conflicts"] == 0)


async def test_it_goes_on_when_the_log_no_longer_holds_the_recent_changes(ws, serving, store):
    await ws.board.add("Before")
    await ws.compact()
    async with serving(store) as url, httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as client:
        await ws.board.add("After")
        await until(client, "board", lambda board: board["columns"]["ready"]["total"] == 2)


async def test_a_workspace_that_is_restored_under_it_is_shown(ws, client, tmp_path):
    async with coagent.connect(str(tmp_path / "copy.db")) as source:
        await source.board.add("Restored")
    await ws.restore(tmp_path / "copy.db")
    await until(client, "board", lambda board: board["columns"]["ready"]["total"] == 1)
