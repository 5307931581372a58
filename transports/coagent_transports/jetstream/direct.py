"""Reads entries one at a time from any replica, for the seconds in which a cluster cannot make a consumer.

Consumers are placed by the cluster's own leader, which may be elected later than the log's, and may place
them on a dead server. A replica holds only committed entries, so a stale one is merely late.
"""

import re
from datetime import datetime

from ..protocol import Entry, Interrupted, Unreachable
from .streams import Log
from .wire import status

ENTRIES_PER_READ = 16
READ_SECONDS = 0.5

_TIMESTAMP = re.compile(rb"Nats-Time-Stamp: ([-\dT :]{19})(?:\.(\d{1,9}))?")


async def read_from(log: Log, start: int) -> list[Entry]:
    """As many entries as can be had at once, which may be none."""
    subject = f"$JS.API.DIRECT.GET.{log.names.log}".encode()
    entries: list[Entry] = []
    for position in range(start, start + ENTRIES_PER_READ):
        try:
            data, headers = await log.connection.request(subject, b'{"seq":%d}' % position, READ_SECONDS)
        except (Unreachable, Interrupted):
            break
        if not headers or status(headers) or b"Nats-Subject: %b\r" % log.subject not in headers:
            break
        seconds, fraction = _TIMESTAMP.findall(headers)[-1]
        whole = int(datetime.fromisoformat(f"{seconds.decode()}Z").timestamp())
        entries.append(Entry(position, whole * 10**9 + int(fraction.ljust(9, b"0")), data))
    return entries
