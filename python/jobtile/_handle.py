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
from jobtile._report import Report, report
from jobtile._status import Status, statuses
from jobtile._watcher import WATCHER


class JobFailed(JobtileError):
    """The job failed, ran out of time or was lost."""

    def __init__(self, status: Status) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        how = {"timeout": "timed out", "lost": "was lost"}.get(self.status.state, self.status.state)
        if self.status.reason:
            return f"{self.status.id} {how}: {self.status.reason}"
        return f"{self.status.id} {how}"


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
        self._update_lock = threading.RLock()
        WATCHER.follow(self)

    def status(self) -> Status:
        """Asks for the job's state now."""
        status = statuses(self.id)[0]
        self._update(status)
        return status

    def running(self) -> bool:
        return not self.done() and self._last is not None and self._last.state == "running"

    def cancel(self) -> bool:
        """Ends the job, even one that is running. False if it has ended by itself."""
        if not self.done() and not self.status().has_ended:
            _native.cancel(self.id)
            with self._update_lock:
                self._cancel()
        return self.cancelled()

    def hold(self) -> None:
        _native.hold(self.id)

    def release(self) -> None:
        _native.release(self.id)

    def resubmit(self, **changes: str | int | bool | None) -> Handle:
        """Sends a job that did not succeed again; of a sweep, only those members. `None` removes a key."""
        settings = [f"{key}={'' if value is None else _native.to_toml(value)}" for key, value in changes.items()]
        return Handle(_native.resubmit(self.id, settings))

    def report(self) -> Report:
        """What the job has used and wasted so far, or why it waits."""
        return report(self.id)

    def stdout(self) -> str:
        """The job's standard output so far."""
        stdout, _ = _native.logs(self.id)
        return stdout

    def stderr(self) -> str:
        """The job's standard error so far."""
        _, stderr = _native.logs(self.id)
        return stderr

    def plan(self) -> Plan:
        """The plan that the job really ran with."""
        return Plan(_native.stored_plan(self.id))

    @functools.cached_property
    def members(self) -> tuple[Handle, ...]:
        """The handles of a sweep's members, in order."""
        return tuple(Handle(member.id) for member in self.status().members)

    def add_status_callback(self, listener: Callable[[Status], object]) -> None:
        """Calls `listener` with the last state seen and each new one, perhaps in another thread."""
        with self._update_lock:
            self._listeners.append(listener)
            if self._last:
                listener(self._last)

    def __repr__(self) -> str:
        if self.cancelled():
            state = "cancelled"
        elif self._last:
            state = self._last.state
        else:
            state = "submitted"
        return f"<Handle {self.id}: {state}>"

    def _cancel(self) -> None:
        if not self.done() and super().cancel():
            # Only this wakes `concurrent.futures.wait` and `as_completed`.
            self.set_running_or_notify_cancel()

    def _notify_listeners(self, status: Status) -> None:
        for listener in self._listeners:
            try:
                listener(status)
            except Exception:
                logging.getLogger("jobtile").exception("a callback for %s failed", self.id)

    def _update(self, status: Status) -> None:
        with self._update_lock:
            if self.done():
                return
            has_changed = self._last is None or self._last.state != status.state
            self._last = status
            if has_changed:
                self._notify_listeners(status)
            if status.state == "cancelled":
                self._cancel()
            elif status.state == "succeeded":
                self.set_result(status)
            elif status.has_ended:
                self.set_exception(JobFailed(status))

    def _give_up(self, error: JobtileError) -> None:
        with self._update_lock:
            if not self.done():
                self.set_exception(error)


def attach(id: str) -> Handle:
    """The handle of a job that was submitted earlier, from Python or by the command."""
    status = statuses(id)[0]
    handle = Handle(id)
    handle._update(status)
    return handle
