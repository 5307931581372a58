import asyncio
import io
import json
import os
import signal
import sys
import threading
from collections import Counter
from contextlib import redirect_stdout, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import coagent
from examples import tool_loop
from tests.support import Child

MAIL = {"to": "ada@example.com", "text": "Friday"}


def calling(*calls):
    calls = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
    tool_calls = [{"id": "call_0", "type": "function", "function": call} for call in calls]
    return {"role": "assistant", "content": None, "tool_calls": tool_calls}


class Model(BaseHTTPRequestHandler):
    """Looks the order up, tries a tool that does not exist, sends a mail, and repeats the last result."""

    def do_POST(self):
        with suppress(ConnectionError, json.JSONDecodeError):  # its client was killed
            messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
            self.server.asked.append(messages[0]["content"])
            replies = {
                1: calling(("find_order", {"order": "7"}), ("guess", {})),
                4: calling(("send_mail", MAIL)),
                6: {"role": "assistant", "content": messages[-1]["content"]},
            }
            self.send_response(200 if self.path == "/v1/chat/completions" else 404)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": replies[len(messages)]}]}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def asked(monkeypatch):
    """The first message of each request to the model."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_MODEL", "stand-in")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("OPENAI_API_KEY", raising=False)
        yield server.asked
        server.shutdown()


def test_the_command_answers_and_a_second_time_does_nothing_again(run_example, asked, tmp_path):
    runs = [run_example("tool_loop", "order-7", "Where is it?") for _ in range(2)]

    assert [(run.stdout, run.stderr) for run in runs] == [("Sent\n", "")] * 2
    assert (len(asked), json.loads((tmp_path / "sent-mail.jsonl").read_text())) == (3, MAIL)


async def traced(parent, folder, fatal=None):
    """Gives what it printed and the lines that it ran. It is killed on coming to the `fatal` of them."""
    lines = []

    def trace(frame, event, _):
        if frame.f_code.co_filename != tool_loop.__file__:
            return None
        if event == "line":
            if len(lines) == fatal:
                parent.die()
            lines.append(frame.f_lineno)
        return trace

    os.chdir(folder)
    tool_loop.TTL = 0.05
    with redirect_stdout(io.StringIO()) as printed:
        sys.settrace(trace)
        tool_loop.main(["order-7", folder.name])
        sys.settrace(None)
    return printed.getvalue().strip(), lines


async def test_it_can_be_killed_at_each_line(asked, tmp_path):
    async def kill_and_resume(fatal):
        (folder := tmp_path / str(fatal)).mkdir()
        async with few_at_once:
            with Child(traced, folder, fatal) as child:
                assert await child.exit_code() == -signal.SIGKILL
            with Child(traced, folder) as child:
                answer, _ = await child.result()
            async with coagent.connect(folder / ".coagent/state.db") as ws:
                messages = await (await ws.thread("order-7")).messages()
        outbox = folder / "sent-mail.jsonl"
        assert [message["content"] for message in messages] == [
            *(
                str(fatal),
                None,
                "Shipped, arrives on Friday",
                "Error: KeyError: 'guess'",
                None,
                answer,
                answer,
            )
        ]
        assert asked.count(str(fatal)) in (3, 4)
        return answer, len(outbox.read_text().splitlines()) if outbox.exists() else 0

    few_at_once = asyncio.Semaphore(4)
    with Child(traced, tmp_path) as child:
        _, lines = await child.result()
    last_time_at = {line: index for index, line in enumerate(lines)}

    endings = Counter(await asyncio.gather(*map(kill_and_resume, last_time_at.values())))

    assert len(last_time_at) > 30
    assert ("Sent", 1) in endings
    assert endings.keys() - {("Sent", 1)} == {(tool_loop.UNKNOWN, 0), (tool_loop.UNKNOWN, 1)}
