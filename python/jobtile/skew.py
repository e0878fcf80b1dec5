"""How far ranks can drift, who keeps the others waiting, and how to split the cores.

The arguments are those of `jobtile skew`, and each result is that command's JSON.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, Literal

from jobtile import _native, _program
from jobtile._plan import Plan
from jobtile._program import PathLike

__all__ = ["Result", "balance", "bound", "record", "report", "simulate"]


class Result(dict[str, Any]):
    """A dictionary that prints as the command's text."""

    def __init__(self, native: _native.SkewResult) -> None:
        super().__init__(native.to_dict())
        self._native = native

    def render(self, format: Literal["text", "json", "svg", "html", "perfetto", "toml"] = "text") -> str:
        """Writes the result in one of the command's formats, without working it out again."""
        return self._native.render(format)

    def __str__(self) -> str:
        return self.render()


def _as_texts(values: str | Sequence[object]) -> list[str]:
    return [values] if isinstance(values, str) else [str(value) for value in values]


def _as_text(value: object) -> str | None:
    return None if value is None else str(value)


def _pattern_options(
    ranks: int | None, stall: str | Sequence[str], sync_every: int | None, barrier_every: int | None
) -> dict[str, object]:
    return {"ranks": ranks, "stalls": _as_texts(stall), "sync_every": sync_every, "barrier_every": barrier_every}


def bound(
    pattern: PathLike,
    *,
    ranks: int | None = None,
    stall: str | Sequence[str] = (),
    sync_every: int | None = None,
    barrier_every: int | None = None,
    max_skew: int | None = None,
) -> Result:
    """How many steps the ranks of a pattern, such as `"ring"` or `"grid:2x4"`, can get ahead of each other."""
    options = _pattern_options(ranks, stall, sync_every, barrier_every)
    return Result(_native.bound(os.fspath(pattern), options, max_skew))


def simulate(
    what: PathLike,
    *,
    ranks: int | None = None,
    stall: str | Sequence[str] = (),
    sync_every: int | None = None,
    barrier_every: int | None = None,
    steps: int | None = None,
    step_time: str | Sequence[str] = (),
    bytes: int | str | None = None,
    noise: str | None = None,
    seed: int | None = None,
    trials: int | None = None,
    not_slow: str | Sequence[int | str] = (),
    share_evenly: bool = False,
    plan: Plan | None = None,
    **network: int,
) -> Result:
    """When each rank of a GOAL file, a pattern or a recording finishes under the LogGOPS model.

    `network` may give `latency`, `overhead`, `gap`, `gap_per_byte`, `overhead_per_byte`, `eager_limit`, `buffer`,
    `match_cost`, `host_latency` and `host_gap_per_byte`.
    """
    options: dict[str, object] = {
        "pattern": _pattern_options(ranks, stall, sync_every, barrier_every),
        "steps": steps,
        "step_times": _as_texts(step_time),
        "bytes": _as_text(bytes),
        "noise": noise,
        "seed": seed,
        "trials": trials,
        "not_slow": _as_texts(not_slow),
        "share_evenly": share_evenly,
        **network,
    }
    native_plan = plan._native if plan else None
    return Result(_native.simulate(os.fspath(what), options, native_plan))


def record(command: Sequence[PathLike], out: PathLike, *, size: str | None = None) -> int:
    """Runs a whole command with its launcher, records its MPI calls in `out`, and returns its exit code.

    `size` is the most that each rank writes, as in `"64MiB"`, or `"all"`.
    """
    options = [f"--out={os.fspath(out)}", *([] if size is None else [f"--size={size}"])]
    return _program.run(["skew", "record", *options, "--", *(os.fspath(word) for word in command)])


def report(folder: PathLike, *, from_: str | None = None, to: str | None = None) -> Result:
    """Why a recorded run lost time or hangs. `from_` and `to` choose a part of it, as `"90s"` or `"steady"`."""
    return Result(_native.report(os.path.abspath(folder), {"from": from_, "to": to}))


def balance(
    *timings: PathLike,
    cores: int | None = None,
    layout: str | None = None,
    multiple_of: int | str | None = None,
    measured_on: str | None = None,
    model: Literal["cime", "linear", "measured"] | None = None,
) -> Result:
    """The best split of cores between the components of a coupled model, from CSV files or recordings."""
    options: dict[str, object] = {
        "cores": cores,
        "layout": layout,
        "multiple_of": _as_text(multiple_of),
        "measured_on": measured_on,
        "model": model,
    }
    paths = [os.path.abspath(path) for path in timings]
    return Result(_native.balance(paths, options))
