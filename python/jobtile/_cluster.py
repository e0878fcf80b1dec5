"""Clusters, which are the nodes that jobs may run on."""

from __future__ import annotations

import json
import os
from typing import Any, Literal

from jobtile import _native
from jobtile._program import PathLike, program


class Cluster:
    """The nodes that a job may run on, as they were when this was made.

    `choice` is a cluster file, the name of a configured cluster or of a scheduler, or `"local"`. Without it, the
    cluster is found as the command finds it.
    """

    def __init__(self, choice: PathLike | None = None) -> None:
        program()
        self._choice = None if choice is None else os.fspath(choice)
        self._native = _native.Cluster(self._choice)

    def render(self, format: Literal["text", "toml", "json", "svg"] = "text") -> str:
        return self._native.render(format)

    def to_dict(self) -> dict[str, Any]:
        """As `jobtile cluster --format json` gives it."""
        return dict(json.loads(self.render("json")))

    def __str__(self) -> str:
        return self.render()

    def _repr_svg_(self) -> str:
        return self.render("svg")


def as_cluster(cluster: Cluster | PathLike | None) -> Cluster:
    """The cluster itself, or the one that a path or a name stands for."""
    return cluster if isinstance(cluster, Cluster) else Cluster(cluster)
