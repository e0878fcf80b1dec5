import json
import os
from datetime import timedelta

import jobtile
import psij
import pytest
from psij.serialize import JSONSerializer

PATIENCE = timedelta(minutes=2)
MASK = 'echo "$JOBTILE_RANK $(hostname) $OMP_NUM_THREADS $WORD $(taskset -pc $$ | cut -d: -f2)"'


@pytest.fixture
def executor():
    return psij.JobExecutor.get_instance("jobtile")


@pytest.mark.skipif("TEST_SCHEDULER" not in os.environ, reason="needs the testbed")
def test_a_program_for_slurm_gets_its_ranks_bound(executor, folder):
    resources = psij.ResourceSpecV1(process_count=5, cpu_cores_per_process=8)
    spec = psij.JobSpec("sh", ["-c", MASK], environment={"WORD": "a-${HOME}"}, resources=resources, launcher="srun")
    spec.stdout_path = folder / "out"
    job, states = psij.Job(spec), []
    job.set_job_status_callback(lambda _, status: states.append(str(status.state)))
    executor.submit(job)
    status = job.wait(PATIENCE)
    assert (status.state, status.exit_code) == (psij.JobState.COMPLETED, 0), jobtile.attach(job.native_id).stderr()
    ranks = [line.split() for line in sorted(spec.stdout_path.read_text().splitlines())]
    assert [(rank[0], rank[2], rank[3]) for rank in ranks] == [
        (str(n), "8", "a-" + os.environ["HOME"]) for n in range(5)
    ]
    planned = jobtile.attach(job.native_id).plan().to_dict()["ranks"]
    assert [(rank[1], rank[4]) for rank in ranks] == [(rank["host"], rank["cpus"]) for rank in planned]
    assert states[:2] == ["QUEUED", "ACTIVE"]


def test_a_failure_has_its_code_and_a_bad_spec_is_refused(executor):
    job = psij.Job(psij.JobSpec("sh", ["-c", "exit 3"]))
    executor.submit(job)
    status = job.wait(PATIENCE)
    assert (status.state, status.exit_code) == (psij.JobState.FAILED, 3)
    huge = psij.Job(psij.JobSpec("true", resources=psij.ResourceSpecV1(cpu_cores_per_process=5000)))
    with pytest.raises(psij.InvalidJobException, match="5000"):
        executor.submit(huge)
    assert huge.status.state == psij.JobState.NEW


def test_a_job_is_listed_attached_and_cancelled(executor):
    job, same = psij.Job(psij.JobSpec("sleep", ["600"])), psij.Job()
    executor.submit(job)
    try:
        assert job.native_id in executor.list()
        executor.attach(same, job.native_id)
    finally:
        job.cancel()
    assert [one.wait(PATIENCE).state for one in (job, same)] == [psij.JobState.CANCELED] * 2


def test_psijs_own_loader_reads_what_is_written():
    keys = {"processes": 8, "processes_per_node": 4, "threads_per_process": 2, "walltime": "1d6h", "queue": "long"}
    text = jobtile.Job(command=["./a", "b c"], memory_per_node="1GiB", **keys).dumps("psij")
    spec = JSONSerializer().loads(text)
    assert (spec.arguments, spec.attributes.duration) == (["b c"], timedelta(hours=30))
    assert (spec.resources.processes_per_node, spec.resources.memory) == (4, 2**30)
    back = jobtile.Job.loads(JSONSerializer().dumps(spec)).to_dict()
    assert {key: back[key] for key in keys} == keys, json.dumps(back)
