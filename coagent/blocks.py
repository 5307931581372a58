from typing import NoReturn


class AsyncBlock:
    """A plain `with` on an async handle gets advice, in place of Python's bare error."""

    def __enter__(self) -> NoReturn:
        raise TypeError("Use `async with` here. For plain `with`, connect through coagent.sync.connect().")

    def __exit__(self, *error: object) -> None:
        pass
