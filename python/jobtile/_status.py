"""The states of submitted jobs."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from jobtile import _native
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

    @property
    def has_ended(self) -> bool:
        return self.state not in ("submitting", "queued", "held", "running")


def _status(listed: dict[str, Any]) -> Status:
    return Status(**{**listed, "members": tuple(map(_status, listed.get("members", ())))})


def statuses(*ids: str) -> list[Status]:
    """Of these jobs, or of all in the store, from one query."""
    program()
    return [_status(job) for job in json.loads(_native.status(list(ids)))["jobs"]]
