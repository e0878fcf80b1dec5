"""One thread that follows all the jobs that have handles, with one query at a time."""

from __future__ import annotations

import os
import threading
import time
from typing import Protocol

from jobtile._errors import JobtileError
from jobtile._status import Status, status_of_each

MIN_PAUSE = 0.5
MAX_PAUSE = 30.0
# The pause between two queries is this share of the time since the last handle was added.
PAUSE_SHARE = 1 / 8
# Schedulers fail now and then, and the job goes on meanwhile.
MAX_FAILURES = 5


class Follower(Protocol):
    """What the watcher needs of a handle."""

    id: str

    def done(self) -> bool: ...
    def _update(self, status: Status) -> None: ...
    def _give_up(self, error: JobtileError) -> None: ...


class Watcher:
    """Its thread starts with the first follower, and ends when all are done."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Condition()
        # Each follower, with the number of queries in a row that have failed for it.
        self._failures: dict[Follower, int] = {}
        self._is_running = False
        self._last_added = 0.0

    def follow(self, follower: Follower) -> None:
        """Updates `follower` until it is done."""
        with self._lock:
            self._failures[follower] = 0
            self._last_added = time.monotonic()
            self._lock.notify()
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._watch, name="jobtile", daemon=True).start()

    def _watch(self) -> None:
        while True:
            time.sleep(MIN_PAUSE)
            with self._lock:
                followers = [follower for follower in self._failures if not follower.done()]
                self._failures = {follower: self._failures[follower] for follower in followers}
                if not followers:
                    self._is_running = False
                    return
                queried_at = time.monotonic()
            self._query(followers)
            with self._lock:
                if self._last_added < queried_at:
                    self._lock.wait(min((queried_at - self._last_added) * PAUSE_SHARE, MAX_PAUSE))

    def _query(self, followers: list[Follower]) -> None:
        results = status_of_each([follower.id for follower in followers])
        for follower, result in zip(followers, results):
            if isinstance(result, JobtileError):
                self._failures[follower] += 1
                if self._failures[follower] >= MAX_FAILURES:
                    follower._give_up(result)
            else:
                self._failures[follower] = 0
                follower._update(result)


WATCHER = Watcher()
