"""Submitted jobs, as futures."""

from __future__ import annotations

import functools
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future

from jobtile import _native
from jobtile._errors import JobtileError
from jobtile._plan import Plan
from jobtile._status import Status, statuses
from jobtile._watcher import WATCHER


class JobFailed(JobtileError):
    """The job failed, ran out of time or was lost."""

    def __init__(self, status: Status) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        how = {"timeout": "timed out", "lost": "was lost"}.get(self.status.state, self.status.state)
        return f"{self.status.id} {how}" + (f": {self.status.reason}" if self.status.reason else "")


class Handle(Future[Status]):
    """A submitted job. It is a `Future`, so `concurrent.futures.wait` and `as_completed` take it.

    `result()` gives its `Status` if it succeeds, and else raises `JobFailed` or `CancelledError`. The job goes on if
    Python exits or a wait is interrupted; `attach` finds it again.
    """

    def __init__(self, id: str) -> None:
        super().__init__()
        self.id = id
        self._last: Status | None = None
        self._listeners: list[Callable[[Status], object]] = []
        self._hearing = threading.RLock()
        WATCHER.follow(self)

    def status(self) -> Status:
        """Asks now."""
        status = statuses(self.id)[0]
        self._hear(status)
        return status

    def running(self) -> bool:
        return not self.done() and self._last is not None and self._last.state == "running"

    def cancel(self) -> bool:
        """Ends the job, even one that is running. False if it has ended by itself."""
        if not self.done() and not self.status().has_ended:
            _native.control("cancel", self.id)
            with self._hearing:
                self._cancel()
        return self.cancelled()

    def hold(self) -> None:
        _native.control("hold", self.id)

    def release(self) -> None:
        _native.control("release", self.id)

    def resubmit(self) -> Handle:
        """Sends a job that did not succeed again; of a sweep, only those members."""
        return Handle(_native.resubmit(self.id))

    def stdout(self) -> str:
        return _native.logs(self.id)[0]

    def stderr(self) -> str:
        return _native.logs(self.id)[1]

    def plan(self) -> Plan:
        """The plan that the job really ran with."""
        return Plan(_native.stored_plan(self.id))

    @functools.cached_property
    def members(self) -> tuple[Handle, ...]:
        """Those of a sweep, in order."""
        return tuple(Handle(member.id) for member in self.status().members)

    def add_status_callback(self, listener: Callable[[Status], object]) -> None:
        """Calls `listener` with the last state seen and each new one, perhaps in another thread."""
        with self._hearing:
            self._listeners.append(listener)
            if self._last:
                listener(self._last)

    def __repr__(self) -> str:
        state = "cancelled" if self.cancelled() else self._last.state if self._last else "submitted"
        return f"<Handle {self.id}: {state}>"

    def _cancel(self) -> None:
        if not self.done() and super().cancel():
            self.set_running_or_notify_cancel()

    def _hear(self, status: Status) -> None:
        with self._hearing:
            if self.done():
                return
            is_news, self._last = self._last is None or self._last.state != status.state, status
            for listener in self._listeners if is_news else ():
                try:
                    listener(status)
                except Exception:
                    logging.getLogger("jobtile").exception("a callback for %s failed", self.id)
            if status.state == "cancelled":
                self._cancel()
            elif status.state == "succeeded":
                self.set_result(status)
            elif status.has_ended:
                self.set_exception(JobFailed(status))

    def _give_up(self, error: JobtileError) -> None:
        with self._hearing:
            if not self.done():
                self.set_exception(error)


def attach(id: str) -> Handle:
    """The handle of a job that was submitted earlier, from Python or by the command."""
    status = statuses(id)[0]
    handle = Handle(id)
    handle._hear(status)
    return handle
