"""The executor plugin, under the real Snakemake."""

import os
import subprocess
import sys

import jobtile
import pytest

WORKFLOW = """
rule all:
    input: "ranks.txt", "fails.txt"

rule threaded:
    output: "{name}.mask"
    threads: 3
    resources: runtime=5, mem_mb=3000
    shell: "echo {threads} $(python3 -c 'import os; print(len(os.sched_getaffinity(0)))') >{output:q}"

rule ranks:
    input: "a b.mask"
    output: "ranks.txt"
    threads: 2
    resources: tasks=2, nodes=2, mem_mb=8000, jobtile_launcher="direct"
    shell: "jobtile run -- sh -c 'echo $(hostname) $OMP_NUM_THREADS' >{output}"

rule fails:
    output: "fails.txt"
    resources: mem_mb=2000
    shell: "echo no $((6 * 7)) here >&2; exit 1"

rule huge:
    output: "huge.txt"
    resources: tasks=100000
    shell: "touch {output}"
"""


def snakemake(options):
    command = [sys.executable, "-m", "snakemake", "--executor=jobtile", "--seconds-between-status-checks=1"]
    return subprocess.run([*command, *options.split()], capture_output=True, text=True, timeout=600, check=False)


def test_a_workflow_needs_no_scheduler(folder):
    (folder / "Snakefile").write_text('rule here:\n    output: "id"\n    shell: "echo $JOBTILE_JOB_ID >{output}"\n')
    done = snakemake("--jobtile-cluster local --jobs 1")
    assert done.returncode == 0, done.stderr
    assert jobtile.statuses((folder / "id").read_text().strip())[0].name == "here"


@pytest.mark.skipif("TEST_SCHEDULER" not in os.environ, reason="it needs several cores")
def test_rules_run_bound_and_failures_are_explained(folder):
    (folder / "Snakefile").write_text(WORKFLOW)
    done = snakemake("--jobs 4 --keep-going all huge.txt")
    assert done.returncode == 1, done.stderr
    assert (folder / "ranks.txt").exists(), done.stderr
    assert (folder / "a b.mask").read_text() == "3 3\n"
    hosts, threads = zip(*(line.split() for line in (folder / "ranks.txt").read_text().splitlines()))
    assert len(set(hosts)) == 2 and threads == ("2", "2")
    assert "no 42 here" in done.stderr and "jobtile cannot submit it" in done.stderr
    states = {status.name: status.state for status in jobtile.statuses()}
    assert [states[name] for name in ("threaded", "ranks", "fails")] == ["succeeded", "succeeded", "failed"]
