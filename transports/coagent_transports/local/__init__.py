"""Real NATS servers on the loopback interface, for demos, tests and chaos. Nothing here needs asyncio."""

from .cluster import LocalCluster
from .link import Link
from .server import LocalServer, ServerError, find_server

__all__ = ["Link", "LocalCluster", "LocalServer", "ServerError", "find_server"]
