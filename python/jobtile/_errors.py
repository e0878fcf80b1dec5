"""The library's messages, as exceptions, warnings and log records."""

from __future__ import annotations

import logging
import sys
import warnings
from dataclasses import dataclass
from typing import Any

from jobtile import _native


@dataclass(frozen=True)
class Diagnostic:
    """One message, with its place and its hints. The severity is `error`, `warning` or `advice`."""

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


def diagnostic(message: _native.MessageFields) -> Diagnostic:
    return Diagnostic(
        severity=message["severity"],
        text=message["text"],
        file=message["file"],
        line=message["line"],
        column=message["column"],
        rule=message["rule"],
        notes=tuple(message["notes"]),
        hints=tuple(message["hints"]),
    )


def _changes(fix: dict[str, Any]) -> dict[str, Any]:
    """A fix as `Job.replace` takes it, where `None` and not an empty text removes a key."""
    return {key: None if value == "" else value for key, value in fix["set"].items()}


def error(
    kind: type[JobtileError], text: str, messages: list[_native.MessageFields], details: dict[str, Any] | None
) -> JobtileError:
    """Makes the exception for an error of the library. The native module calls this."""
    exception = kind(text)
    exception.diagnostics = tuple(diagnostic(message) for message in messages)
    conflict = details.get("unsatisfiable") if details else None
    if conflict and isinstance(exception, Refused):
        exception.because = tuple(conflict["because"])
        exception.fixes = tuple(_changes(fix) for fix in conflict["fixes"])
    return exception


def _callers_level() -> int:
    """The `stacklevel` of the nearest frame outside this package, at which a warning should point."""
    level = 1
    frame = sys._getframe(level)
    while frame.f_globals.get("__package__") == "jobtile" and frame.f_back:
        frame = frame.f_back
        level += 1
    return level


def tell(messages: list[_native.MessageFields]) -> None:
    """Raises the library's warnings, and logs its notes. The native module calls this."""
    for message in map(diagnostic, messages):
        if message.severity in ("error", "warning"):
            warnings.warn(JobtileWarning(message), stacklevel=_callers_level())
        elif message.text:
            logging.getLogger("jobtile").info("%s", message)
