"""Plans, which say where every rank of a job lands."""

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


def _rank(fields: _native.RankFields) -> Rank:
    return Rank(
        rank=fields["rank"],
        component=fields["component"],
        host=fields["host"],
        cpus=tuple(fields["cpus"]),
        gpus=tuple(fields["gpus"]),
        floating=fields["floating"],
        threads=fields["threads"],
    )


class Plan:
    """Where every rank lands. It prints as a map of cores, and draws itself in a notebook."""

    def __init__(self, native: _native.Plan) -> None:
        self._native = native

    @property
    def processes(self) -> int:
        return self._native.processes()

    @property
    def nodes(self) -> int:
        return self._native.nodes()

    @functools.cached_property
    def ranks(self) -> tuple[Rank, ...]:
        return tuple(_rank(fields) for fields in self._native.ranks())

    def render(
        self, format: Literal["text", "coloured-text", "json", "svg", "html", "hostfile", "rankfile"] = "text"
    ) -> str:
        """Writes the plan as `jobtile plan` prints it."""
        return self._native.render(format)

    def to_dict(self) -> dict[str, Any]:
        """As `jobtile plan --format json` gives it."""
        return dict(json.loads(self.render("json")))

    def __repr__(self) -> str:
        return self.render().rstrip()

    def _repr_svg_(self) -> str:
        return self.render("svg")
