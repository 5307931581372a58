"""What all commands share: how they connect, print and fail."""

import asyncio
import os
import re
import sys
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

import click

from coagent import CoagentError
from coagent.cli import settings, terminal
from coagent.cli.terminal import Output

_NEGATIVE = re.compile(r"-\d[\d.]*")
_LOGIN = re.compile(r"(?<=://)\S*@")


class Command(click.Command):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += settings.options(hidden=True)
        self.epilog = "It also takes --url, --workspace and the other options in `coagent --help`."

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        """A negative number is an argument. Any other unknown option is still a mistake."""
        self.make_parser(context).parse_args(["0" if _NEGATIVE.fullmatch(arg) else arg for arg in args])
        context.ignore_unknown_options = True
        return super().parse_args(context, args)


class Group(click.Group):
    command_class = Command
    group_class = type

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += settings.options(hidden=self.name != "coagent")

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(context, formatter)  # first, since they are what a newcomer looks for
        click.Command.format_options(self, context, formatter)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (click.exceptions.NoArgsIsHelpError, BrokenPipeError):
            raise
        except (CoagentError, click.ClickException, OSError) as error:
            if settings.get("json") or "--json" in context.meta["arguments"]:
                terminal.print_json({"error": type(error).__name__, "message": _cause(error)})
            raise _OneLine(error) from None

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        context.meta.setdefault("arguments", tuple(args))
        try:
            return super().parse_args(context, args)
        except (click.NoSuchOption, click.BadOptionUsage, click.BadParameter) as error:
            raise _OneLine(error) from None


class _OneLine(click.exceptions.Exit):
    def __init__(self, error: Exception) -> None:
        super().__init__(getattr(error, "exit_code", 1))
        terminal.warn(f"Error: {_cause(error)}")


def _cause(error: Exception) -> str:
    """A misplaced URL is quoted in the error, and may hold a password."""
    return _LOGIN.sub("***@", _message(error))


def _message(error: Exception) -> str:
    if isinstance(error, click.UsageError) and error.ctx:
        message = " ".join(error.format_message().split())
        stop = "" if message.endswith((".", "?")) else "."
        return f"{message}{stop} See `{error.ctx.command_path} --help`."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {os.fsdecode(error.filename)}" if error.filename else error.strerror
    return str(error)


@click.group("coagent", cls=Group, context_settings={"max_content_width": 110})
@click.version_option(package_name="coagent-state")
def main() -> None:
    """See and change the state that agents share."""
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")


Action = Callable[..., Awaitable[Output | None]]


def standalone(action: Action) -> Callable[..., None]:
    """Run an async command, and print what it gives."""

    @wraps(action)
    def run(**arguments: Any) -> None:
        async def act() -> Output | None:
            return await action(**arguments)

        try:
            output = asyncio.run(act())
        except KeyboardInterrupt:
            raise click.exceptions.Exit(130) from None
        except asyncio.CancelledError:  # by `stop_on_terminate`
            raise click.exceptions.Exit(143) from None
        if output:
            output.print()
            if output.failure:
                raise _OneLine(click.ClickException(output.failure))

    return run


def creating(action: Action) -> Callable[..., None]:
    """Give it the workspace, which is made if it is new. Nothing is printed until the writes are safe."""

    @wraps(action)
    async def connected(**arguments: Any) -> Output | None:
        async with settings.connect() as ws:
            return await action(ws, **arguments)

    return standalone(connected)


def existing(action: Action) -> Callable[..., None]:
    """The same, for a command that makes no sense on a new file, whose path must be a slip."""

    @wraps(action)
    def checked(**arguments: Any) -> None:
        settings.require_store()
        creating(action)(**arguments)

    return checked
