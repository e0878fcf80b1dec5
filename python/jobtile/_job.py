"""Jobs and their checks."""

from __future__ import annotations

import dataclasses
import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from jobtile import _native, _program
from jobtile._cluster import Cluster, as_cluster
from jobtile._errors import Diagnostic, diagnostic
from jobtile._handle import Handle
from jobtile._plan import Plan
from jobtile._program import PathLike
from jobtile._values import plain


@dataclass(frozen=True)
class _Source:
    """A job's text with its options, which the native module reads anew for each cluster."""

    name: str
    data: bytes
    settings: tuple[str, ...] = ()
    waived: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    cpu_means: str | None = None
    pick: int | None = None


@dataclass(frozen=True)
class Requirement:
    """The status is `enforced`, `approximated`, `refused` or `unknown`."""

    key: str
    status: str
    note: str


@dataclass(frozen=True)
class Check:
    """What a cluster would do with each requirement of a job, and what is wrong with it."""

    passed: bool
    requirements: tuple[Requirement, ...]
    findings: tuple[Diagnostic, ...]
    _text: str = dataclasses.field(repr=False)

    def __str__(self) -> str:
        return self._text


class Job:
    """A job, with the keys of a job file. It never changes: `replace` gives a new one.

    Paths, `timedelta`s, `datetime`s and, in `after`, handles may stand for their text. Faults show when the job is
    used, since a sweep or the site's defaults may yet complete it.
    """

    def __init__(self, **keys: Any) -> None:
        # Messages quote the line that is at fault, so each key gets a line of its own.
        text = json.dumps(plain(keys), indent=1, ensure_ascii=False)
        self._source = _Source("Job(...)", text.encode())

    @classmethod
    def _of(cls, source: _Source) -> Job:
        job = cls.__new__(cls)
        job._source = source
        return job

    @classmethod
    def load(cls, path: PathLike, *, cpu_means: str | None = None, pick: int | None = None) -> Job:
        """From a file in any format that the command reads."""
        return cls._of(_Source(os.path.abspath(path), Path(path).read_bytes(), cpu_means=cpu_means, pick=pick))

    @classmethod
    def loads(cls, text: str) -> Job:
        """As `load`, from text."""
        return cls._of(_Source("the text", text.encode()))

    def replace(self, changes: Mapping[str, Any] | None = None, /, **keys: Any) -> Job:
        """With other values, as by `--set`. `None` removes a key, and `changes` may name `component.NAME.KEY`."""
        settings = list(self._source.settings)
        for key, value in {**(changes or {}), **keys}.items():
            text = "" if value is None else _native.to_toml(plain(value))
            settings.append(f"{key}={text}")
        return self._of(dataclasses.replace(self._source, settings=tuple(settings)))

    def sweep(
        self,
        *,
        rows: PathLike | Iterable[Mapping[str, Any]] | None = None,
        max_running: int | None = None,
        **values: Iterable[Any],
    ) -> Job:
        """A job for each of the `rows` and each combination of the `values`, whose `{{names}}` are filled in."""
        return self.replace(sweep={"rows": rows, **values, "max_running": max_running})

    def waive(self, *keys: str) -> Job:
        """The job that may run without these refused requirements."""
        return self._of(dataclasses.replace(self._source, waived=(*self._source.waived, *keys)))

    def ignore(self, *rules: str) -> Job:
        """The batch script with these lint rules silenced."""
        return self._of(dataclasses.replace(self._source, ignored=(*self._source.ignored, *rules)))

    def dumps(self, format: Literal["toml", "json", "jsdl", "saga", "psij"] = "toml") -> str:
        """Writes the job in a format, as `jobtile convert` does."""
        return _native.convert(self._source, format)

    def to_dict(self) -> dict[str, Any]:
        return dict(json.loads(self.dumps("json")))

    def plan(self, cluster: Cluster | PathLike | None = None, *, allocation: str | None = None) -> Plan:
        """On the idle cluster, or on an allocation such as `"n8a:8,n16b:16"`. Raises `Refused` if there is none."""
        return Plan(_native.plan(self._source, as_cluster(cluster)._native, allocation))

    def check(self, cluster: Cluster | PathLike | None = None, *, scheduler: str | None = None) -> Check:
        """What the cluster would do with each requirement, for its own scheduler unless another is named."""
        fields = _native.check(self._source, as_cluster(cluster)._native, scheduler)
        return Check(
            passed=fields["passed"],
            requirements=tuple(Requirement(**requirement) for requirement in fields["requirements"]),
            findings=tuple(diagnostic(finding) for finding in fields["findings"]),
            _text=fields["text"],
        )

    def script(self, cluster: Cluster | PathLike | None = None, *, scheduler: str | None = None) -> str:
        """A batch script that needs no jobtile where it runs."""
        return _native.script(self._source, as_cluster(cluster)._native, scheduler)

    def submit(self, cluster: Cluster | PathLike | None = None) -> Handle:
        """Without a scheduler, the job starts in the background on this machine."""
        return Handle(_native.submit(self._source, as_cluster(cluster)._native))

    def run(self, cluster: Cluster | PathLike | None = None) -> int:
        """Runs it now, as `jobtile run` does, and returns its exit code."""
        choice = cluster._choice if isinstance(cluster, Cluster) else cluster
        options = [f"--waive={key}" for key in self._source.waived]
        if choice is not None:
            options.append(f"--cluster={os.fspath(choice)}")
        with tempfile.NamedTemporaryFile("w", suffix=".toml", encoding="utf-8") as file:
            file.write(self.dumps())
            file.flush()
            return _program.run(["run", file.name, *options])

    def __repr__(self) -> str:
        return f"<Job from {self._source.name}>"
