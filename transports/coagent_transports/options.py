"""What a NATS connection takes besides its URL."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .protocol import BadAddress

if TYPE_CHECKING:
    import ssl

LOGIN = ("user", "password", "token", "credentials")
TLS = ("tls", "tls_ca", "tls_cert", "tls_key")
VARIABLES = {name: f"COAGENT_NATS_{name.upper()}" for name in LOGIN}
VARIABLES |= {name: f"COAGENT_{name.upper()}" for name in TLS[1:]}


@dataclass(frozen=True, kw_only=True)
class NatsOptions:
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    credentials: str | os.PathLike[str] | None = field(default=None, repr=False)  # a .creds file
    tls: ssl.SSLContext | None = None
    tls_ca: str | os.PathLike[str] | None = None
    tls_cert: str | os.PathLike[str] | None = None
    tls_key: str | os.PathLike[str] | None = field(default=None, repr=False)
    replicas: int | None = None  # of a new workspace; left out, three on a cluster

    def __post_init__(self) -> None:
        if not all(isinstance(text, str | None) for text in (self.user, self.password, self.token)):
            raise BadAddress("user, password and token must be text")
        if (self.user is None) != (self.password is None):
            raise BadAddress("user and password must be given together")
        if self.password is not None and self.token is not None:
            raise BadAddress("give either a user and password, or a token")
        if self.tls is not None and not hasattr(self.tls, "wrap_bio"):  # `ssl` is slow to import
            raise BadAddress("tls must be an ssl.SSLContext. To turn TLS on, use a tls:// URL")
        if self.tls is not None and (self.tls_ca or self.tls_cert or self.tls_key):
            raise BadAddress("give either tls, or the files tls_ca, tls_cert and tls_key")
        if self.tls_key and not self.tls_cert:
            raise BadAddress("tls_key needs tls_cert")
        if self.replicas is not None and (type(self.replicas) is not int or not 1 <= self.replicas <= 5):
            raise BadAddress("replicas must be a whole number from 1 to 5")
        for name in ("credentials", "tls_ca", "tls_cert", "tls_key"):
            if (path := getattr(self, name)) is None:
                continue
            if not isinstance(path, str | os.PathLike) or not path:  # an empty tls_ca must not mean no TLS
                raise BadAddress(f"{name} must be the path of a file")
            # They are read again later, perhaps from another directory.
            object.__setattr__(self, name, os.path.abspath(os.path.expanduser(path)))
