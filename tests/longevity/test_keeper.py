import threading
import time

import coagent
from coagent_transports.local import Link


async def test_a_holder_whose_loop_is_blocked_keeps_its_claim_through_an_outage(nats_server, workspace):
    taken = []

    def rival():
        with coagent.sync.connect(link.url, workspace) as ws:
            time.sleep(1.5)  # the keeper has connected by now
            link.cut()
            time.sleep(4)
            link.heal()
            taken.append(ws.board.claim(wait=4))

    with Link(nats_server.url) as link:
        async with coagent.connect(link.url, workspace) as ws:
            await ws.board.add("Check invoice", id="t")
            async with await ws.board.claim(ttl=2):
                thread = threading.Thread(target=rival)
                thread.start()
                thread.join()
            assert (taken, len((await ws.board.get("t")).attempts)) == ([None], 1)
