"""Reads a store's URL. A URL may hold secrets, so no message here repeats one."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from .protocol import BadAddress

FORMS = "use a file path, nats://host:4222, tls://host:4222 or memory://name"

# A mistyped URL must not quietly become a private file. "./" in front makes any of these a path.
_URL_LIKE = re.compile(r"[^/]*:|\s*(nats|tls|memory)//|.*://", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Server:
    scheme: str
    host: str
    port: int
    user: str | None = field(default=None, repr=False)  # without a password, this is a token
    password: str | None = field(default=None, repr=False)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"


def is_path(url: str) -> bool:
    return not _URL_LIKE.match(url)


def resolve_url(url: str) -> str:
    """Make a path absolute, so that it outlasts a change of directory. URLs stay as they are."""
    if not is_path(url):
        return url
    if not url.strip() or "\0" in url:
        raise BadAddress(f"the URL is empty or holds a NUL: {FORMS}")
    path = os.path.realpath(os.path.expanduser(url))
    if url.endswith("/") or (os.path.exists(path) and not os.path.isfile(path)):
        raise BadAddress(f"{path!r} is a directory or a device: name a file, such as state.db")
    return path


def parse_servers(url: str) -> tuple[Server, ...]:
    servers = []
    for part in url.split(","):
        server = _parse_server(part.strip())
        if server is None:
            raise BadAddress(
                f"the URL is malformed or of an unknown kind: {FORMS} "
                "(percent-encode any of / ? # , in a password)"
            )
        servers.append(server)
    return tuple(servers)


def _parse_server(url: str) -> Server | None:
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
        host.encode("idna")
    except ValueError:
        return None
    if parts.scheme not in ("nats", "tls") or not re.fullmatch(r"[\w.:%-]+", host) or port == 0:
        return None
    if parts.path not in ("", "/") or parts.query or parts.fragment:
        return None
    user, password = (text and unquote(text) for text in (parts.username, parts.password))
    return Server(parts.scheme, host, port or 4222, user, password)
