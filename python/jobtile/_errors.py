"""The library's messages, as exceptions, warnings and log records."""

from __future__ import annotations

import json
import logging
import sys
import warnings
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Diagnostic:
    """A place, a cause and a cure. The severity is `error`, `warning` or `advice`."""

    severity: str
    text: str
    file: str | None = None
    line: int | None = None
    column: int | None = None
    rule: str | None = None
    notes: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}: " if self.file else ""
        return place + "; ".join((self.text, *self.notes, *self.hints))


class JobtileError(Exception):
    """It reads as the command's own message does, and `diagnostics` has the parts of that."""

    diagnostics: tuple[Diagnostic, ...] = ()


class BadInput(JobtileError, ValueError):
    """A job, a file or an argument is wrong."""


class Refused(JobtileError):
    """The job is understood, but cannot be satisfied here.

    If it cannot be placed, `because` has the keys in conflict, and each of `fixes` works with `Job.replace`.
    """

    because: tuple[str, ...] = ()
    fixes: tuple[dict[str, Any], ...] = ()


class SystemFailure(JobtileError):
    """The scheduler or the system failed."""


class JobtileWarning(UserWarning):
    """Something can go wrong. Its argument is the `Diagnostic`."""


def diagnostics(messages: str) -> tuple[Diagnostic, ...]:
    return tuple(
        Diagnostic(
            severity=one["severity"],
            text=one["text"],
            file=one["file"],
            line=one["line"],
            column=one["column"],
            rule=one["rule"],
            notes=tuple(one["notes"]),
            hints=tuple(one["hints"]),
        )
        for one in json.loads(messages)
    )


def error(kind: str, text: str, messages: str, details: str | None) -> JobtileError:
    made = {"Refused": Refused, "BadInput": BadInput, "SystemFailure": SystemFailure}[kind](text)
    made.diagnostics = diagnostics(messages)
    conflict = json.loads(details or "{}").get("unsatisfiable")
    if conflict and isinstance(made, Refused):
        made.because = tuple(conflict["because"])
        made.fixes = tuple(
            {key: None if value == "" else value for key, value in fix["set"].items()} for fix in conflict["fixes"]
        )
    return made


def _callers_level() -> int:
    level = 1
    while sys._getframe(level).f_globals.get("__package__") == "jobtile" and sys._getframe(level).f_back:
        level += 1
    return level


def tell(messages: str) -> None:
    for one in diagnostics(messages):
        if one.severity in ("error", "warning"):
            warnings.warn(JobtileWarning(one), stacklevel=_callers_level())
        elif one.text:
            logging.getLogger("jobtile").info("%s", one)
