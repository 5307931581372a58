"""A customer changes their mind, and their refund waits for approval while every process is killed."""

import asyncio
import json
import os
import sys
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from examples.processes import running
from examples.returns.shop import Shop

REPLACEMENT, REFUND = "/returns/order-17/replacement", "/returns/order-17/refund"


class Client:
    """Sends each request to another front end than the last, as a load balancer would."""

    def __init__(self, ports: list[int]) -> None:
        self._ports = cycle(ports)

    def send(self, method: str, path: str) -> Any:
        with closing(HTTPConnection("127.0.0.1", next(self._ports), timeout=60)) as connection:
            connection.request(method, path)
            return json.load(connection.getresponse())

    def show(self, method: str, path: str) -> None:
        print(f"  {method} {path}\n    {json.dumps(self.send(method, path))}")

    async def show_once(self, path: str, status: str, step: str) -> None:
        """Poll until the request has that status, and has reached that step."""
        async with asyncio.timeout(60):
            while (now := self.send("GET", path))["status"] != status or step not in now["steps"]:
                await asyncio.sleep(0.05)
        self.show("GET", path)


@asynccontextmanager
async def service(folder: Path) -> AsyncIterator[Client]:
    """Two front ends and a worker. Leaving the block kills them all."""
    environment = os.environ | {"COAGENT_URL": str(folder / "state.db")}
    async with AsyncExitStack() as stack:

        async def start(module: str, *arguments: str) -> asyncio.StreamReader:
            command = (sys.executable, "-m", f"examples.returns.{module}", *arguments)
            process = await stack.enter_async_context(running(*command, env=environment, stdout=PIPE))
            assert process.stdout
            return process.stdout

        await start("worker", str(folder))
        outputs = [await start("front_end") for _ in range(2)]
        yield Client([int(await output.readline()) for output in outputs])


async def main(folder: Path) -> None:
    shop = Shop(folder)
    async with service(folder) as client:
        print("The customer asks for a replacement.")
        client.show("PUT", REPLACEMENT)
        await client.show_once(REPLACEMENT, "blocked", "await pickup")
        print("  Stock:", shop.books("stock"))

        print("\nThey change their mind, and want their money back.")
        client.show("DELETE", REPLACEMENT)
        client.show("PUT", REFUND)
        await client.show_once(REPLACEMENT, "cancelled", "hold stock")
        await client.show_once(REFUND, "blocked", "approve")
        print("  Stock:", shop.books("stock"), "Bank:", shop.books("bank"))

    print("\nEvery process is killed. New ones start, and a person approves.")
    async with service(folder) as client:
        client.show("GET", "/approvals")
        client.show("PUT", "/approvals/order-17/yes")
        await client.show_once(REFUND, "done", "pay")

        print("\nThe customer presses the button again.")
        client.show("PUT", REFUND)
    print("  Stock:", shop.books("stock"), "Parcels:", shop.books("parcels"), "Bank:", shop.books("bank"))


with TemporaryDirectory() as name:
    asyncio.run(main(Path(name)))
