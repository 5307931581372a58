"""What users' code raised, as coagent stores and judges it."""

from traceback import TracebackException

from coagent.errors import OutcomeUnknown, RunChanged, Suspended

ERROR_CHARACTERS = 2000


def describe(error: object) -> str:
    """Text that can always be stored, whatever the error holds."""
    text = str(error) if not isinstance(error, BaseException) else _one_line(error)
    return text[:ERROR_CHARACTERS].encode(errors="backslashreplace").decode()


def _one_line(error: BaseException) -> str:
    # The traceback module survives an exception whose `__str__` raises.
    return f"{type(error).__name__}: {TracebackException(type(error), error, None)}".removesuffix(": ")


def is_suspension(error: BaseException | None) -> bool:
    """A task group wraps what its tasks raise."""
    return isinstance(error, Suspended) or (
        isinstance(error, BaseExceptionGroup) and bool(error.subgroup(Suspended))
    )


def is_worth_retrying(error: BaseException) -> bool:
    """Another attempt cannot settle an effect. `runs.resolve` retries the task when a person has."""
    hopeless = (OutcomeUnknown, RunChanged)
    return not (
        error.subgroup(hopeless) if isinstance(error, BaseExceptionGroup) else isinstance(error, hopeless)
    )
