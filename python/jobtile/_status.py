"""The states of submitted jobs."""

from __future__ import annotations

from dataclasses import dataclass, field

from jobtile import _native
from jobtile._errors import JobtileError
from jobtile._program import program


@dataclass(frozen=True)
class Status:
    """A job as `jobtile status` shows it. `stale` says that the scheduler did not answer."""

    id: str
    native_id: str | None
    name: str
    state: str
    reason: str | None
    stale: bool
    exit_code: int | None
    signal: int | None
    members: tuple[Status, ...] = ()
    submitted: str | None = None
    elapsed_seconds: int | None = None
    nodes: str | None = None
    values: dict[str, str] = field(default_factory=dict, hash=False)

    @property
    def has_ended(self) -> bool:
        return self.state not in ("submitting", "queued", "held", "running")


def _status(fields: _native.StatusFields) -> Status:
    return Status(
        id=fields["id"],
        native_id=fields["native_id"],
        name=fields["name"],
        state=fields["state"],
        reason=fields["reason"],
        stale=fields["stale"],
        exit_code=fields["exit_code"],
        signal=fields["signal"],
        members=tuple(_status(member) for member in fields.get("members", [])),
        submitted=fields["submitted"],
        elapsed_seconds=fields["elapsed_seconds"],
        nodes=fields["nodes"],
        values=fields.get("values", {}),
    )


def statuses(*ids: str) -> list[Status]:
    """The states of these jobs, or of all in the store, from one query."""
    program()
    return [_status(fields) for fields in _native.status(list(ids))]


def status_of_each(ids: list[str]) -> list[Status | JobtileError]:
    """The state of each job from one query, or the error that concerns it, as when it has been cleaned away."""
    program()
    try:
        results = _native.status_of_each(ids)
    except JobtileError as error:
        # The store cannot be opened, which concerns every job.
        return [error] * len(ids)
    return [result if isinstance(result, JobtileError) else _status(result) for result in results]
