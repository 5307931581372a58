"""Run the support desk. The exit code is 1 if the stored state fails its audit."""

import argparse
import asyncio
import secrets
import sys
from contextlib import ExitStack
from tempfile import TemporaryDirectory

from rich.console import Console

import coagent
from coagent_transports.local import LocalServer, ServerError
from examples.support_desk.desk import run_desk


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m examples.support_desk", description=__doc__)
    store = parser.add_mutually_exclusive_group()
    store.add_argument("--url", default=".coagent/state.db", help="a file or NATS URL (%(default)s)")
    store.add_argument("--nats", action="store_true", help="start a NATS server, and use that")
    parser.add_argument("--pace", type=float, default=1, help="scales the agents' thinking time (1)")
    options = parser.parse_args()
    with ExitStack() as stack:
        url = options.url
        if options.nats:
            url = stack.enter_context(LocalServer(stack.enter_context(TemporaryDirectory()))).url
        desk = run_desk(url, f"desk-{secrets.token_hex(3)}", options.pace, Console(highlight=False))
        return 0 if asyncio.run(desk) else 1


try:
    sys.exit(main())
except (coagent.CoagentError, ServerError) as error:
    sys.exit(str(error))
except KeyboardInterrupt:
    sys.exit(130)
