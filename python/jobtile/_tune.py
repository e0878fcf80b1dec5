"""Finds the best layout of a job by running it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from datetime import timedelta
from typing import Any, Literal

from jobtile import _native
from jobtile._cluster import Cluster, as_cluster
from jobtile._job import Job
from jobtile._program import PathLike
from jobtile._values import plain


@dataclass(frozen=True)
class Trial:
    """One layout, with the means over its runs. `set` is what `Job.replace` takes to give a job this layout."""

    layout: str
    set: dict[str, Any] = field(hash=False)
    as_written: bool
    state: str
    reason: str | None
    nodes: int
    cores: int
    jobs: tuple[str, ...]
    seconds: float | None
    core_seconds: float | None
    seconds_per_step: float | None
    relative: float | None
    spread: float | None
    is_tied: bool


def _trial(found: dict[str, Any]) -> Trial:
    values = {known.name: found[known.name] for known in fields(Trial)}
    values["set"] = {key: None if value == "" else value for key, value in found["set"].items()}
    values["jobs"] = tuple(found["jobs"])
    return Trial(**values)


class Tuning:
    """What `tune` has found. It prints as the command's table. `job` is the job with the best layout."""

    def __init__(self, job: Job, native: _native.Tuning) -> None:
        self._native = native
        found = self.to_dict()
        self.trials = tuple(_trial(trial) for trial in found["trials"])
        self.best = _trial(found["best"])
        self.notes: tuple[str, ...] = tuple(found["notes"])
        self.job = job.replace(self.best.set)

    def write(self, path: PathLike) -> None:
        """Puts the best layout into a job file, which keeps its comments."""
        self._native.write(os.fspath(path))

    def to_dict(self) -> dict[str, Any]:
        """As `jobtile tune --format json` gives it."""
        return dict(json.loads(self._native.json()))

    def __repr__(self) -> str:
        return self._native.text().rstrip()


def tune(
    job: Job,
    cluster: Cluster | PathLike | None = None,
    *,
    threads: Iterable[int] = (),
    cores: Iterable[int] = (),
    nodes: Iterable[int] = (),
    duration: str | timedelta | None = None,
    goal: Literal["time", "cost"] = "time",
    fresh: bool = False,
    in_place: Iterable[PathLike] = (),
) -> Tuning:
    """Runs the job in several layouts and waits for them, as `jobtile tune` does. `duration` is its `--for`.

    What it may spend, and each run's result, go to the logger `jobtile`. After Ctrl-C, the same call goes on.
    """
    options = {
        "threads": plain(threads),
        "cores": plain(cores),
        "nodes": plain(nodes),
        "duration": plain(duration),
        "goal": goal,
        "fresh": fresh,
        "in_place": [in_place] if isinstance(in_place, str) else list(in_place),
    }
    return Tuning(job, _native.tune(job._source, as_cluster(cluster)._native, options))
