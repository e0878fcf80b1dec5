"""Functions that run as jobs."""

import os
import time
from concurrent.futures import CancelledError, as_completed

import jobtile
import pytest


def test_a_closure_runs_as_a_job_and_leaves_no_files(folder):
    offset = 40
    with jobtile.Executor(walltime="5m") as executor:
        call = executor.submit(lambda a, b: (a + b + offset, os.environ["JOBTILE_JOB_ID"]), 1, b=1)
    assert call.done() and call.result() == (42, call.handle.id)
    assert not list(folder.glob("jobtile-calls-*"))
    with pytest.raises(RuntimeError):
        executor.submit(print)


def test_map_is_one_sweep_and_keeps_the_order():
    def described(a, b):
        return a * b, os.environ["JOBTILE_JOB_ID"]

    products, ids = zip(*jobtile.Executor().map(described, range(5), range(1, 9), chunksize=2, timeout=300))
    assert products == (0, 2, 6, 12, 20)
    assert [id.partition(".")[2] for id in ids] == ["1", "1", "2", "2", "3"]
    assert list(jobtile.Executor().map(described, [], [])) == []


def test_each_way_to_fail_reaches_the_caller():
    class Picky(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} and {b}")

    def raise_picky():
        raise Picky(1, 2)

    executor = jobtile.Executor()
    raising, picky, dying = executor.submit(int, "x"), executor.submit(raise_picky), executor.submit(os._exit, 3)
    assert len(list(as_completed([raising, picky, dying], timeout=300))) == 3
    assert isinstance(raising.exception(), ValueError) and "Traceback" in str(raising.exception().__cause__)
    assert "1 and 2" in str(picky.exception())
    assert isinstance(dying.exception(), jobtile.JobFailed) and dying.exception().status.exit_code == 3


def test_a_call_is_cancelled_with_its_job(folder):
    call = jobtile.Executor().submit(time.sleep, 600)
    assert call.cancel() and call.cancelled()
    with pytest.raises(CancelledError):
        call.result(timeout=0)
    assert not list(folder.glob("jobtile-calls-*"))


def test_a_job_that_is_refused_leaves_no_files(folder):
    with pytest.raises(jobtile.Refused):
        jobtile.Executor(processes=100_000).submit(print)
    with pytest.raises(jobtile.BadInput):
        jobtile.Executor(command="ls")
    assert not list(folder.glob("jobtile-calls-*"))


@pytest.mark.skipif("TEST_SCHEDULER" not in os.environ, reason="it needs four cores")
def test_every_rank_calls_the_function_within_its_binding():
    executor = jobtile.Executor(processes=2, threads_per_process=2, launcher="direct")
    call = executor.submit(lambda: (os.environ["JOBTILE_RANK"], len(os.sched_getaffinity(0))))
    assert call.results(timeout=300) == [("0", 2), ("1", 2)]
