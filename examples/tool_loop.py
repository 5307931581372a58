"""A tool-calling loop that can be killed at any line. Run the same command again, and it goes on.

export OPENAI_BASE_URL=http://localhost:11434/v1 OPENAI_MODEL=qwen3   # and OPENAI_API_KEY, if it needs one
python -m examples.tool_loop order-7 "Tell ada@example.com where order 7 is"
"""

import argparse
import json
import os
from typing import Any
from urllib.request import Request, urlopen

import coagent

MOST_TURNS = 20
TTL = 2.0  # a restart waits this long, and a short grace, for the owner that was killed
UNKNOWN = "This call was interrupted, and may have taken effect. Do not repeat it; tell the user."


def find_order(order: str) -> str:
    """Look up where an order is."""
    return {"7": "Shipped, arrives on Friday"}.get(str(order), "No such order")


def send_mail(to: str, text: str) -> str:
    """Send a mail to a customer."""
    with open("sent-mail.jsonl", "a") as outbox:
        outbox.write(json.dumps({"to": to, "text": text}) + "\n")
    return "Sent"


TOOLS: dict[str, Any] = {"find_order": find_order, "send_mail": send_mail}
READ_ONLY = {"find_order"}


def declare(tool: Any) -> dict[str, Any]:
    fields = {name: {"type": "string"} for name in tool.__annotations__ if name != "return"}
    parameters = {"type": "object", "properties": fields, "required": list(fields)}
    function = {"name": tool.__name__, "description": tool.__doc__, "parameters": parameters}
    return {"type": "function", "function": function}


DECLARATIONS = [declare(tool) for tool in TOOLS.values()]


def ask_model(thread: coagent.sync.Thread) -> Any:
    body = {"model": os.environ["OPENAI_MODEL"], "messages": thread.messages(), "tools": DECLARATIONS}
    url = os.environ["OPENAI_BASE_URL"].rstrip("/") + "/chat/completions"
    request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    request.add_unredirected_header("Authorization", f"Bearer {os.environ.get('OPENAI_API_KEY', 'none')}")
    with urlopen(request, timeout=120) as response:
        return json.load(response)["choices"][0]["message"]


def call_tool(name: str, arguments: str) -> Any:
    return TOOLS[name](**json.loads(arguments))


def use_tool(run: coagent.sync.Run, step: str, name: str, arguments: str) -> Any:
    try:
        return run.effect(step, call_tool, name, arguments, safe_to_repeat=name in READ_ONLY)
    except coagent.EffectFailed as failure:
        return f"Error: {failure.error}"
    except coagent.OutcomeUnknown:
        return UNKNOWN


def converse(ws: coagent.sync.Workspace, id: str, request: str) -> Any:
    thread = ws.thread(id)
    with ws.run(id, ttl=TTL) as run:
        thread.append({"role": "user", "content": request}, key=run.key("request"))
        for turn in range(MOST_TURNS):
            reply = run.step(f"model {turn}", ask_model, thread, retries=3)
            thread.append(reply, key=run.key(f"model {turn}"))
            if not reply.get("tool_calls"):
                return reply["content"]
            for index, call in enumerate(reply["tool_calls"]):
                step = f"tool {turn}.{index}"  # models reuse their call ids, so those name nothing
                result = use_tool(run, step, call["function"]["name"], call["function"]["arguments"])
                message = {"role": "tool", "tool_call_id": call["id"], "content": result}
                thread.append(message, key=run.key(step))
        raise RuntimeError(f"The model gave no answer in {MOST_TURNS} turns.")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("id", help="names this request; a known id resumes it")
    parser.add_argument("request")
    options = parser.parse_args(arguments)
    if not {"OPENAI_BASE_URL", "OPENAI_MODEL"} <= os.environ.keys():
        parser.error("set OPENAI_BASE_URL and OPENAI_MODEL")
    with coagent.sync.connect(agent="assistant") as ws:
        print(converse(ws, options.id, options.request))


if __name__ == "__main__":
    main()
