"""One thread that follows all the jobs that have handles, with one query at a time."""

from __future__ import annotations

import os
import threading
import time
from typing import Protocol

from jobtile._errors import JobtileError
from jobtile._status import Status, statuses

SHORTEST_PAUSE = 0.5
LONGEST_PAUSE = 30.0
# Schedulers fail now and then, and the job goes on meanwhile.
MOST_FAILURES = 5


class Follower(Protocol):
    id: str

    def done(self) -> bool: ...
    def _hear(self, status: Status) -> None: ...
    def _give_up(self, error: JobtileError) -> None: ...


class Watcher:
    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Condition()
        self._failures: dict[Follower, int] = {}
        self._is_running = False
        self._last_news = 0.0

    def follow(self, follower: Follower) -> None:
        with self._lock:
            self._failures[follower], self._last_news = 0, time.monotonic()
            self._lock.notify()
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._watch, name="jobtile", daemon=True).start()

    def _watch(self) -> None:
        while True:
            time.sleep(SHORTEST_PAUSE)
            with self._lock:
                self._failures = {one: count for one, count in self._failures.items() if not one.done()}
                followers, asked = list(self._failures), time.monotonic()
                if not followers:
                    self._is_running = False
                    return
            self._ask(followers)
            with self._lock:
                if self._last_news < asked:
                    self._lock.wait(min((asked - self._last_news) / 8, LONGEST_PAUSE))

    def _ask(self, followers: list[Follower]) -> None:
        try:
            heard = statuses(*(one.id for one in followers))
        except JobtileError as error:
            if len(followers) > 1:
                # One job that was cleaned away must not fail the others.
                middle = len(followers) // 2
                self._ask(followers[:middle])
                self._ask(followers[middle:])
                return
            self._failures[followers[0]] += 1
            if self._failures[followers[0]] >= MOST_FAILURES:
                followers[0]._give_up(error)
            return
        for follower, status in zip(followers, heard):
            self._failures[follower] = 0
            follower._hear(status)


WATCHER = Watcher()
