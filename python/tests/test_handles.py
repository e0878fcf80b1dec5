import concurrent.futures
import signal
import subprocess
import sys
import threading

import jobtile
import pytest
from jobtile import _program, _status, _watcher

PATIENCE = 120
FOR_EVER = jobtile.Job(command=["sleep", "600"])


def test_handles_are_futures():
    good, bad = (jobtile.Job(command=["sh", "-c", f"echo out; exit {code}"]).submit() for code in (0, 3))
    after = jobtile.Job(command="true", after_any=[bad])
    assert set(concurrent.futures.as_completed([good, bad], PATIENCE)) == {good, bad}
    assert (good.result().state, good.stdout(), good.plan().processes) == ("succeeded", "out\n", 1)
    with pytest.raises(jobtile.JobFailed) as caught:
        bad.result()
    assert caught.value.status.exit_code == 3 and not bad.cancel()
    assert after.to_dict()["after_any"] == [bad.id] and jobtile.attach(good.id).done()


def test_a_report_has_the_cure_that_resubmit_takes(tmp_path):
    late = jobtile.Job(command=["sh", "-c", 'test -e "$0" || sleep 600', tmp_path / "second"], walltime="2s").submit()
    assert late.exception(PATIENCE).status.state == "timeout"
    report = late.report()
    assert [(finding.kind, finding.set) for finding in report.findings] == [("out-of-time", {"walltime": "1m"})]
    assert repr(report).startswith(report.summary) and "srcdoc" in report._repr_html_()
    (tmp_path / "second").touch()
    assert late.resubmit(**report.findings[0].set).result(PATIENCE).nodes


def test_a_running_job_can_be_cancelled():
    handle, is_running = FOR_EVER.submit(), threading.Event()
    handle.add_status_callback(lambda status: status.state == "running" and is_running.set())
    try:
        assert is_running.wait(PATIENCE) and handle.running()
        with pytest.raises(concurrent.futures.TimeoutError):
            handle.result(timeout=0.01)
    finally:
        assert handle.cancel()
    assert concurrent.futures.wait([handle], PATIENCE).done == {handle}
    with pytest.raises(concurrent.futures.CancelledError):
        jobtile.attach(handle.id).result(PATIENCE)


def test_a_sweep_has_a_handle_for_each_member():
    job = jobtile.Job(command=["sh", "-c", 'echo "$0 $1"; test "$1" != 2', "{{model}}", "{{seed}}"])
    sweep = job.sweep(rows=[{"model": "a b"}], seed=range(1, 4)).submit()
    assert sweep.exception(PATIENCE).status.reason == "2 succeeded, 1 failed"
    assert [member.exception(PATIENCE) is None for member in sweep.members] == [True, False, True]
    assert sweep.members[2].stdout() == "a b 3\n"


def test_a_job_that_was_cleaned_away_fails_only_its_own_handle(monkeypatch):
    cleaned = jobtile.Job(command="true").submit()
    cleaned.result(PATIENCE)
    subprocess.run([_program.program(), "clean", cleaned.id], check=True)
    queries = []

    def counted(ids):
        queries.append(ids)
        return _status.status_of_each(ids)

    monkeypatch.setattr(_watcher, "status_of_each", counted)
    running = FOR_EVER.submit()
    try:
        quick = jobtile.Job(command="true").submit()
        orphan = jobtile.Handle(cleaned.id)
        with pytest.raises(jobtile.BadInput, match=cleaned.id):
            orphan.result(PATIENCE)
        assert quick.result(PATIENCE).state == "succeeded"
        assert not running.done()
    finally:
        running.cancel()
    with_orphan = [ids for ids in queries if cleaned.id in ids]
    assert len(with_orphan) == _watcher.MAX_FAILURES
    assert all(running.id in ids for ids in with_orphan)


def test_ctrl_c_ends_the_wait_and_not_the_job():
    handle = FOR_EVER.submit()
    # A shell's background jobs inherit an ignored SIGINT.
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    code += f"import jobtile; handle = jobtile.attach({handle.id!r}); print(flush=True); handle.result()"
    try:
        with subprocess.Popen(
            [sys.executable, "-c", code],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as child:
            child.stdout.readline()
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=PATIENCE)[1]
        assert not handle.status().has_ended
    finally:
        handle.cancel()
