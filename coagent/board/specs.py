"""Checking what users ask to add, and putting several tasks in an order that the machine accepts."""

from collections.abc import Iterable, Mapping
from random import Random
from typing import Any, Literal, TypedDict

from coagent import checks, limits, telemetry
from coagent.errors import DependencyCycle, InvalidValue
from coagent.machine.planning import TaskSpec
from coagent.replica.carrying import Tally, carry_value


class TaskOptions(TypedDict, total=False):
    id: str | None
    payload: Any
    after: Iterable[str]
    needs: Iterable[str]
    priority: int
    max_attempts: int
    backoff: float
    timeout: float | None
    delay: float | None
    parent: str | None
    serial: str | None
    status: Literal["done", "cancelled"] | None  # to bring in a task that has finished elsewhere


_FIELDS = ("title", *TaskOptions.__annotations__)


def make_spec(
    random: Random, /, title: Any = None, id: Any = None, payload: Any = None, **rest: Any
) -> TaskSpec:
    title = checks.text(title, "A task's title", limits.TITLE_CHARACTERS)
    if not title:
        raise InvalidValue("A task's title must not be empty.")
    id = random.randbytes(8).hex() if id is None else checks.name(id, "A task's id")
    spec = TaskSpec(id, title, carry_value(payload))
    for option, value in rest.items():
        if option not in _FIELDS:
            raise InvalidValue(f"A task has no {option!r}. Its fields are {', '.join(_FIELDS)}.")
        if value is not None:
            setattr(spec, option, _check(option, value))
    return spec


def _check(option: str, value: Any) -> object:
    match option:
        case "after":
            return checks.names(value, option)
        case "needs":
            return check_skills(value, option)
        case "priority":
            return checks.integer(value, option)
        case "max_attempts":
            return checks.integer(value, option, minimum=1)
        case "status" if value not in ("done", "cancelled"):
            raise InvalidValue(f"A new task's status can be 'done' or 'cancelled', not {value!r}.")
        case "timeout":
            return checks.duration(value, option)
        case "delay" | "backoff":
            return checks.duration(value, option, zero=True)
    return checks.name(value, option)


def check_skills(skills: Iterable[str], what: str = "skills") -> tuple[str, ...]:
    return tuple(sorted(checks.names(skills, what)))


def make_specs(random: Random, tasks: Iterable[Mapping[str, Any]]) -> list[TaskSpec]:
    if isinstance(tasks, str | Mapping) or not isinstance(tasks, Iterable):
        raise InvalidValue("add_many takes a list of dicts, one for each task.")
    specs, tally = [], Tally()
    for index, task in enumerate(tasks):
        try:
            specs.append(spec := make_spec(random, **task))
            tally.count(spec.payload, len(spec.title))
        except InvalidValue as error:
            raise InvalidValue(f"Task {index} in the list: {error}") from None
        except TypeError:
            raise InvalidValue(
                f"Task {index} in the list must be a dict of the arguments of add()."
            ) from None
    return specs


def traced(specs: list[TaskSpec]) -> list[TaskSpec]:
    if trace := telemetry.current_trace():
        for spec in specs:
            spec.trace = trace
    return specs


def in_order(specs: list[TaskSpec]) -> list[TaskSpec]:
    """As given, except that a task comes after its dependencies. Of two with one id, the first counts."""
    if not any(spec.after for spec in specs):
        return specs
    by_id = {spec.id: spec for spec in reversed(specs)}
    placed: dict[str, TaskSpec] = {}
    for spec in specs:
        path = {} if spec.id in placed else {spec.id: iter(by_id[spec.id].after)}
        while path:
            id, rest = next(reversed(path.items()))
            other = next((other for other in rest if other in by_id and other not in placed), None)
            if other is None:
                placed[id] = by_id[path.popitem()[0]]
            elif other in path:
                ids = list(path)
                raise DependencyCycle([*ids[ids.index(other) :], other])
            else:
                path[other] = iter(by_id[other].after)
    return list(placed.values())
