"""Reports, which say what a job has used and wasted."""

from __future__ import annotations

import functools
import html
import json
from dataclasses import dataclass
from typing import Any, Literal

from jobtile import _native
from jobtile._program import program


@dataclass(frozen=True)
class Finding:
    """Something that a job has wasted or lacked. `set` is the change that `Handle.resubmit` takes."""

    kind: str
    ranks: str
    text: str
    set: dict[str, Any]


class Report:
    """A job as `jobtile report` shows it. It prints as that text, and draws itself in a notebook."""

    def __init__(self, native: _native.JobReport) -> None:
        self._native = native

    @functools.cached_property
    def _fields(self) -> dict[str, Any]:
        return self.to_dict()

    @property
    def summary(self) -> str:
        return str(self._fields["summary"])

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The worst first."""
        return tuple(Finding(**fields) for fields in self._fields["findings"])

    @property
    def ranks(self) -> list[dict[str, Any]]:
        """What each rank has used, as rows for a data frame."""
        return list(self._fields["ranks"])

    def render(self, format: Literal["text", "json", "html"] = "text") -> str:
        return self._native.render(format)

    def to_dict(self) -> dict[str, Any]:
        """As `jobtile report --format json` gives it."""
        return dict(json.loads(self.render("json")))

    def __repr__(self) -> str:
        return self.render().rstrip()

    def _repr_html_(self) -> str:
        # The frame keeps the page's style from spreading over the notebook.
        page = html.escape(self.render("html"))
        return (
            f'<iframe srcdoc="{page}" sandbox="allow-scripts" style="width: 100%; height: 640px; border: 0"></iframe>'
        )


def report(id: str) -> Report:
    """The report of a job that waits, runs or has ended. The id is jobtile's, or the scheduler's id of any job."""
    program()
    return Report(_native.job_report(id))
