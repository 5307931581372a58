"""An HTTP front end that keeps nothing, so any copy can serve any request. It has no authentication.

PUT    /returns/ORDER/KIND   ask for a replacement or a refund
GET    /returns/ORDER/KIND   how it stands
DELETE /returns/ORDER/KIND   take the request back for good, unless it is too late
GET    /approvals            what waits for a person
PUT    /approvals/ORDER/yes  or /no
"""

import json
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import coagent
from examples.returns.outcomes import record_key, settle
from examples.returns.shop import PRICES


def standing(ws: coagent.sync.Workspace, id: str) -> dict[str, Any]:
    task = ws.board.get(id)
    try:
        steps = ws.runs.get(id).steps or []
    except coagent.NotFound:  # no worker has begun it
        steps = []
    status = "cancelling" if task.cancelling and task.status != "cancelled" else task.status
    return {"status": status, "result": task.result, "steps": {step.name: step.status for step in steps}}


def route(ws: coagent.sync.Workspace, method: str, path: str) -> object:
    match method, path.strip("/").split("/"):
        case "PUT", ["returns", order, "replacement" | "refund" as kind] if order in PRICES:
            # A fixed id makes a repeated request harmless. `serial` keeps one order's requests in line.
            task = ws.board.add(f"{kind} of {order}", id=f"{order}/{kind}", serial=order)
            return standing(ws, task.id)
        case "GET", ["returns", order, kind]:
            return standing(ws, f"{order}/{kind}")
        case "DELETE", ["returns", order, kind]:
            task = ws.board.get(f"{order}/{kind}")
            outcomes = ws.records.update(record_key(order), partial(settle, kind, "withdrawn"), default={})
            if outcomes[kind] == "committed":
                raise coagent.InvalidState(f"It is too late: the {kind} is on its way.")
            ws.board.cancel(task.id)
            return standing(ws, task.id)
        case "GET", ["approvals"]:
            return [question.prompt for question in ws.runs.questions()]
        case "PUT", ["approvals", order, "yes" | "no" as verdict]:
            return {"approved": ws.runs.answer(f"{order}/refund", "approve", verdict == "yes").answer}
    raise coagent.NotFound("page", path)


class Handler(BaseHTTPRequestHandler):
    def __init__(self, ws: coagent.sync.Workspace, *args: Any) -> None:
        self.ws = ws
        super().__init__(*args)

    def respond(self) -> None:
        try:
            status, body = HTTPStatus.OK, route(self.ws, self.command, self.path)
        except coagent.NotFound as error:
            status, body = HTTPStatus.NOT_FOUND, {"error": str(error)}
        except (coagent.Unavailable, coagent.Indeterminate) as error:  # every route is safe to repeat
            status, body = HTTPStatus.SERVICE_UNAVAILABLE, {"error": str(error)}
        except coagent.InvalidState as error:
            status, body = HTTPStatus.CONFLICT, {"error": str(error)}
        except coagent.CoagentError as error:
            status, body = HTTPStatus.BAD_REQUEST, {"error": str(error)}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_PUT = do_DELETE = respond

    def log_request(self, *_: object) -> None:
        pass


def main() -> None:
    with (
        coagent.sync.connect(agent="front-end") as ws,
        ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, ws)) as server,
    ):
        print(server.server_port, flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
