"""Picks the transport for a URL. Each is imported on first use, to keep start-up short."""

from .address import is_path, parse_servers, resolve_url
from .options import NatsOptions
from .protocol import BadAddress, Transport

MAX_WORKSPACE_NAME = 1024


async def open_transport(url: str, workspace: str, *, options: NatsOptions | None = None) -> Transport:
    """Open a workspace, making it if it is new. Only NATS heeds `options`."""
    if not 1 <= len(workspace) <= MAX_WORKSPACE_NAME:
        raise BadAddress(f"a workspace's name must have 1 to {MAX_WORKSPACE_NAME} characters")
    name = workspace.encode(errors="surrogatepass")
    if is_path(url):
        from .sqlite.transport import SqliteTransport

        return await SqliteTransport.open(resolve_url(url), name)
    if url.startswith("memory://") and url != "memory://":
        from .memory import MemoryTransport

        return MemoryTransport(url, name)
    servers = parse_servers(url)
    from .jetstream.transport import NatsTransport

    return await NatsTransport.open(servers, name, options or NatsOptions())
