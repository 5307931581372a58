"""The options that every command takes, before or after its name."""

import getpass
import os
from contextlib import AbstractAsyncContextManager
from typing import Any

import click
from click.core import ParameterSource

import coagent
from coagent.connecting import DEFAULT_URL
from coagent_transports.address import is_path

_NATS = {
    "--nats-user": ("user", "NAME", "User name."),
    "--nats-password": ("password", "TEXT", "Password. Prefer the variable: others can see arguments."),
    "--nats-token": ("token", "TEXT", "Token. Prefer the variable."),
    "--nats-credentials": ("credentials", "FILE", "A .creds file."),
    "--tls-ca": ("tls_ca", "FILE", "The authority that signed the server's certificate."),
    "--tls-cert": ("tls_cert", "FILE", "Client certificate."),
    "--tls-key": ("tls_key", "FILE", "Its key."),
}
_GENERAL = {
    "--url": ("url", "URL", f"A file, or nats://host:4222. Default: {DEFAULT_URL}."),
    "--workspace": ("workspace", "NAME", "Default: default."),
    "--agent": ("agent", "NAME", "Your label in the history. Default: your login name."),
}


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    assert option.name
    if context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE:
        context.meta[option.name] = value
    elif value:
        context.meta.setdefault(option.name, value)


def options(*, hidden: bool) -> list[click.Option]:
    def option(flag: str, key: str, **details: Any) -> click.Option:
        variable = "COAGENT_" + flag[2:].upper().replace("-", "_")
        details = {"envvar": variable, "show_envvar": True, "hidden": hidden, **details}
        return click.Option([flag, f"setting_{key}"], expose_value=False, callback=_remember, **details)

    return [
        option("--json", "json", is_flag=True, envvar=None, hidden=False, help="Print JSON."),
        *(
            option(flag, key, metavar=metavar, help=help)
            for flag, (key, metavar, help) in (_GENERAL | _NATS).items()
        ),
        option("--replicas", "replicas", type=int, metavar="N", help="Copies of a new workspace on NATS."),
        option("--log-timeout", "timeout", type=float, metavar="SECONDS", help="Longest wait for the log."),
    ]


def get(key: str, default: Any = None) -> Any:
    return click.get_current_context().meta.get(f"setting_{key}", default)


def url() -> str:
    return str(get("url", DEFAULT_URL))


def nats() -> dict[str, Any]:
    if get("url") and is_path(url()):  # such as a backup, looked at from a shell that is set up for NATS
        return {}
    keys = ("replicas", *(key for key, _, _ in _NATS.values()))
    return {key: value for key in keys if (value := get(key)) is not None}


def connection() -> dict[str, Any]:
    """The arguments that `connect` and `repair` share."""
    return {"url": url(), "workspace": get("workspace", "default"), "timeout": get("timeout", 30)} | nats()


def is_missing_file() -> bool:
    """A blank URL is left for `connect` to refuse."""
    return bool(url().strip()) and is_path(url()) and not os.path.exists(os.path.expanduser(url()))


def require_store() -> None:
    if is_missing_file() and nats().keys() <= {"replicas"}:  # else `connect` names the likelier slip
        raise click.ClickException(
            f"There is no workspace file at {os.path.abspath(os.path.expanduser(url()))}. "
            "Name yours with --url or $COAGENT_URL, or start one with `coagent task add`."
        )


def _login() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None


def connect(agent: str | None = None) -> AbstractAsyncContextManager[coagent.Workspace]:
    return coagent.connect(agent=get("agent", agent or _login()), **connection())
