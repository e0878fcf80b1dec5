"""Runs Python's functions as jobs, in the manner of `concurrent.futures`."""

from __future__ import annotations

import concurrent.futures
import contextlib
import itertools
import os
import pickle
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from jobtile._cluster import Cluster, as_cluster
from jobtile._errors import BadInput, JobtileError, SystemFailure
from jobtile._handle import Handle
from jobtile._job import Job
from jobtile._program import PathLike
from jobtile._status import Status

T = TypeVar("T")

# A network file system may take this long to show what another host has written.
MAX_DELAY = 90.0
OWN_KEYS = ("command", "script", "application", "arguments", "component", "sweep")
# With -c, the worker's own folder is not put on the module path.
RUN_WORKER = "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
WORKER = Path(__file__).with_name("_worker.py")


class RemoteTraceback(Exception):
    """The cause of an exception that a function has raised in its job. It reads as the traceback there."""


class _Folder:
    """The calls and the results of one job. It is removed once all of them have been read."""

    def __init__(self, parent: Path, calls: int) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="jobtile-calls-", dir=parent))
        self._unread = calls
        self._lock = threading.Lock()

    def release(self) -> None:
        with self._lock:
            self._unread -= 1
            if self._unread == 0:
                shutil.rmtree(self.path, ignore_errors=True)


class Call(Future[T]):
    """A function that runs as a job. `result()` is what it has returned on rank 0, or raises what it has raised.

    `handle` is the job, with its state, its output and its report.
    """

    def __init__(self, handle: Handle, folder: _Folder, number: int) -> None:
        super().__init__()
        self.handle = handle
        self._folder = folder
        self._number = number
        self._values: list[T] = []
        handle.add_done_callback(self._job_has_ended)

    def results(self, timeout: float | None = None) -> list[T]:
        """What the function has returned on each rank."""
        self.result(timeout)
        return list(self._values)

    def running(self) -> bool:
        return self.handle.running()

    def cancel(self) -> bool:
        """Ends the job, even one that is running. False if it has ended by itself."""
        return self.handle.cancel()

    def __repr__(self) -> str:
        return f"<Call in {self.handle!r}>"

    def _job_has_ended(self, _: Future[Status]) -> None:
        if self.handle.cancelled():
            self._folder.release()
            super().cancel()
            self.set_running_or_notify_cancel()
        else:
            # Results may be large or late, and the thread that follows all jobs must not wait for them.
            threading.Thread(target=self._collect, name="jobtile", daemon=True).start()

    def _collect(self) -> None:
        try:
            self._values = self._read_values()
        except BaseException as error:  # noqa: BLE001 (whatever the function has raised is the future's)
            self._folder.release()
            self.set_exception(error)
        else:
            self._folder.release()
            self.set_result(self._values[0])

    def _written(self) -> list[Path]:
        paths = self._folder.path.glob(f"result-{self._number}-*[0-9]")
        return sorted(paths, key=lambda path: int(path.name.rpartition("-")[2]))

    def _read_values(self) -> list[T]:
        failure = self.handle.exception()
        ranks = 0
        if failure is None:
            ranks = self.handle.plan().processes
            self._await_results(ranks, MAX_DELAY)
        elif self.handle.status().exit_code == 1:
            # That is the worker's code after an exception. Python has the same if it cannot start, so the wait is short.
            self._await_results(1, 5.0)
        values = []
        for path in self._written():
            value, error, trace = pickle.loads(path.read_bytes())
            if error is not None:
                raise error from RemoteTraceback(f"in {self.handle.id}:\n{trace.rstrip()}")
            values.append(value)
        if failure is not None:
            raise failure
        if len(values) < ranks:
            raise SystemFailure(
                f"{self.handle.id} has ended, but not every rank has left a result in {self._folder.path}"
            )
        return values

    def _await_results(self, ranks: int, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while len(self._written()) < ranks and time.monotonic() < deadline:
            time.sleep(0.2)


def _call_each(function: Callable[..., T], chunk: list[tuple[Any, ...]]) -> list[T]:
    return [function(*arguments) for arguments in chunk]


def _literal(word: PathLike) -> str:
    """A word of a command that has no placeholders, whatever braces it holds."""
    return os.fspath(word).replace("{{", "{{{{")


class Executor(concurrent.futures.Executor):
    """Runs each call as a job with these keys of a job file, under this Python. Every rank calls the function.

    Calls and results pass through files in `folder`, by default the current one, which the nodes must see.
    `max_running` limits how many calls of one `map` run at a time.
    """

    def __init__(
        self,
        cluster: Cluster | PathLike | None = None,
        *,
        folder: PathLike = ".",
        max_running: int | None = None,
        **keys: Any,
    ) -> None:
        for key in OWN_KEYS:
            if key in keys:
                raise BadInput(f"an Executor's jobs run its functions, so it takes no `{key}`")
        self._cluster = as_cluster(cluster)
        if "\nssh = " in "\n" + self._cluster.render("toml"):
            raise BadInput("an Executor shares files with its jobs, so it must run on the cluster's login node")
        self._parent = Path(folder).absolute()
        self._max_running = max_running
        self._keys = keys
        self._active: set[Call[Any]] = set()
        self._is_shut_down = False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Call[T]:
        """Submits one job that calls `fn(*args, **kwargs)`."""
        return self._submit(fn, [(fn, args, kwargs)])[0]

    def map(  # type: ignore[override, unused-ignore]
        self, fn: Callable[..., T], *iterables: Iterable[Any], timeout: float | None = None, chunksize: int = 1
    ) -> Iterator[T]:
        """As the built-in `map`. All calls are submitted at once as one sweep, with `chunksize` of them to a member."""
        if chunksize < 1:
            raise ValueError("chunksize must be 1 or more")
        deadline = None if timeout is None else time.monotonic() + timeout
        arguments = zip(*iterables)
        chunks = iter(lambda: list(itertools.islice(arguments, chunksize)), [])
        calls: list[Call[list[T]]] = self._submit(fn, [(_call_each, (fn, chunk), {}) for chunk in chunks])

        def in_order() -> Iterator[T]:
            try:
                for call in calls:
                    yield from call.result(None if deadline is None else deadline - time.monotonic())
            finally:
                _cancel(calls)

        return in_order()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. `cancel_futures` cancels the jobs that have not started."""
        self._is_shut_down = True
        active = self._active.copy()
        if cancel_futures:
            _cancel(call for call in active if call.handle.status().state != "running")
        if wait:
            concurrent.futures.wait(active)

    def _submit(self, function: Callable[..., Any], calls: list[tuple[Any, ...]]) -> list[Call[Any]]:
        # Unlike `pickle`, it can send lambdas and what a script or a notebook defines.
        import cloudpickle

        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if not calls:
            return []
        folder = _Folder(self._parent, len(calls))
        try:
            module_path = pickle.dumps([os.path.abspath(entry) for entry in sys.path])
            for number, call in enumerate(calls, 1):
                (folder.path / f"call-{number}").write_bytes(module_path + cloudpickle.dumps(call))
            handle = self._job(function, folder, len(calls)).submit(self._cluster)
        except BaseException:
            shutil.rmtree(folder.path, ignore_errors=True)
            raise
        handles = handle.members if len(calls) > 1 else (handle,)
        futures: list[Call[Any]] = [Call(member, folder, number) for number, member in enumerate(handles, 1)]
        for future in futures:
            self._active.add(future)
            future.add_done_callback(self._active.discard)
        return futures

    def _job(self, function: Callable[..., Any], folder: _Folder, calls: int) -> Job:
        command = [_literal(sys.executable), "-c", RUN_WORKER, _literal(WORKER), _literal(folder.path)]
        name = getattr(function, "__name__", "call").strip("<>")
        if calls == 1:
            return Job(**{"name": name, **self._keys}, command=[*command, "1"])
        sweep = {"call": {"from": 1, "to": calls}, "max_running": self._max_running}
        return Job(**{"name": name, **self._keys}, command=[*command, "{{call}}"], sweep=sweep)


def _cancel(calls: Iterable[Call[Any]]) -> None:
    for call in calls:
        # One job that cannot be reached must not keep the others running.
        with contextlib.suppress(JobtileError):
            call.cancel()
