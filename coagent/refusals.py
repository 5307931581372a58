"""The machine's refusals, as errors."""

from coagent import limits, values
from coagent.errors import (
    BudgetExceeded,
    CoagentError,
    DependencyCycle,
    InvalidState,
    InvalidValue,
    LeaseHeld,
    LeaseLost,
    LimitExceeded,
    NotFound,
    ThreadChanged,
    VersionConflict,
)
from coagent.machine.expiry import renewed_as
from coagent.machine.state import LeaseRow, Refusal
from coagent.replica.replica import Replica


def held_error(replica: Replica, name: str, lease: LeaseRow) -> LeaseHeld:
    return LeaseHeld(name, lease.agent, replica.clock.moment(renewed_as(replica.state, lease).expires))


async def error_for(replica: Replica, refusal: Refusal) -> CoagentError:
    subject = refusal.subject
    match refusal.reason:
        case "lost":
            return LeaseLost(refusal.token)
        case "held" if lease := replica.state.leases.find(refusal.token):
            return held_error(replica, subject, lease)
        case "version":
            from coagent.records import read_record  # records are written through this module

            return VersionConflict(subject, await read_record(replica, subject))
        case "length":
            return ThreadChanged(subject, refusal.token)
        case "budget":
            return BudgetExceeded(subject, *values.decode(refusal.value))
        case "missing":
            return NotFound(refusal.detail, subject)
        case "cycle":
            return DependencyCycle(refusal.path)
        case "value":
            return InvalidValue(f"{subject!r} {refusal.detail}.")
        case "limit":
            return LimitExceeded(
                f"A workspace holds at most {limits.OBJECTS:,} {subject}s. Delete some, or use another."
            )
    return InvalidState(refusal.detail)
