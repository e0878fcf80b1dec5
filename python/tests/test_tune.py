"""`tune`, whose search the command's tests cover."""

import os
import signal
import threading

import jobtile
import pytest


def test_a_job_with_one_layout_is_refused():
    with pytest.raises(jobtile.Refused, match="nothing to compare"):
        jobtile.tune(jobtile.Job(command="true"), threads=[1])


@pytest.mark.skipif("TEST_SCHEDULER" not in os.environ, reason="it needs two cores")
def test_a_tuning_goes_on_after_ctrl_c_and_gives_the_best_job(folder):
    path = folder / "job.toml"
    path.write_text("script = '[ $OMP_NUM_THREADS = 2 ] || sleep 8'\nprocesses = 2  # ranks\n")
    job = jobtile.Job.load(path)
    # A shell's background jobs inherit an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        jobtile.tune(job)

    tuning = jobtile.tune(job)
    assert tuning.best.set == {"processes": 1, "threads_per_process": 2} and len(tuning.trials) == 2
    assert tuning.job.plan().ranks[0].threads == 2
    assert "1 rank × 2 threads" in str(tuning)
    tuning.write(path)
    assert path.read_text().endswith("processes = 1  # ranks\nthreads_per_process = 2\n")
