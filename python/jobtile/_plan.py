"""Plans."""

from __future__ import annotations

import functools
import json
from dataclasses import dataclass
from typing import Any, Literal

from jobtile import _native


@dataclass(frozen=True)
class Rank:
    """One process, with the kernel's ids of its CPUs and the node's indices of its GPUs."""

    rank: int
    component: str
    host: str
    cpus: tuple[int, ...]
    gpus: tuple[int, ...]
    floating: bool
    threads: int


def _rank(listed: dict[str, Any]) -> Rank:
    ranges = (part.split("-") for part in listed["cpus"].split(",") if part)
    cpus = tuple(cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1))
    return Rank(**{**listed, "cpus": cpus, "gpus": tuple(listed["gpus"])})


class Plan:
    """Where every rank lands. It prints as a map of cores, and draws itself in a notebook."""

    def __init__(self, native: _native.Plan) -> None:
        self._native = native

    @property
    def processes(self) -> int:
        return self._native.size()[0]

    @property
    def nodes(self) -> int:
        return self._native.size()[1]

    @functools.cached_property
    def ranks(self) -> tuple[Rank, ...]:
        return tuple(map(_rank, self.to_dict()["ranks"]))

    def render(self, format: Literal["text", "json", "svg", "html", "hostfile", "rankfile"] = "text") -> str:
        return self._native.render(format)

    def to_dict(self) -> dict[str, Any]:
        """As `jobtile plan --format json` gives it."""
        return dict(json.loads(self.render("json")))

    def __repr__(self) -> str:
        return self.render().rstrip()

    def _repr_svg_(self) -> str:
        return self.render("svg")
