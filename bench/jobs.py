#!/usr/bin/env python3
"""usage: jobs.py JOBTILE

Measures the writing of scripts and the listing of stored jobs against their targets, in CPU seconds of whole processes,
and fails if one is missed. It needs the package qtoolkit in this Python.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from measuring import Result, kind, main, measure, require_lines, times

MANY = 10_000
PEER = """
import pathlib, sys
from qtoolkit.core.data_objects import QResources
from qtoolkit.io.slurm import SlurmIO
slurm = SlurmIO()
for seed in range(int(sys.argv[1])):
    wanted = QResources(job_name="app", processes=5, threads_per_process=8, time_limit=3600)
    pathlib.Path(f"peer/{seed}.sh").write_text(slurm.get_submission_script(f"srun app {seed}", wanted))
"""


def scripts() -> Iterator[Result]:
    Path("site").write_text("scheduler = 'slurm'\n" + kind("c[0001-8000]", 64))
    Path("peer.py").write_text(PEER)
    Path("peer").mkdir()
    job = "command = 'app {{seed}}'\nprocesses = 5\nthreads_per_process = 8\nwalltime = '1h'\n"
    for count, runs, most in ((1, 21, 1 / 40), (MANY, 5, 1 / 4)):
        Path("job").write_text(f"{job}sweep.seed = {{ from = 1, to = {count} }}")
        ours = measure("./jobtile script job --cluster site --out-dir ours", runs)
        if len({path.read_text() for path in Path("ours").iterdir()}) != count:
            sys.exit(f"there are not {count} different scripts")
        yield times(
            f"{count} scripts, against qtoolkit", ours, measure(f"{sys.executable} peer.py {count}", runs), most
        )


def listing() -> Iterator[Result]:
    """One real job that has ended is copied. A stand-in for squeue has the copies without an end running."""
    os.environ.update(JOBTILE_HOME=f"{Path.cwd()}/home", PATH=f"{Path.cwd()}:{os.environ['PATH']}")
    Path("job").write_text("command = 'true'")
    measure("./jobtile submit job --cluster local --wait", 1)
    Path("squeue").write_text("#!/bin/sh\necho '7|RUNNING|None'")
    Path("squeue").chmod(0o755)
    first = Path("home/jobs/j1").absolute()
    folders = [first.with_name(f"j{number}") for number in range(2, MANY + 2)]
    for folder in folders:
        folder.mkdir()
        intent = json.loads((first / "job.json").read_text()) | {"scheduler": "slurm", "work": str(folder)}
        (folder / "job.json").write_text(json.dumps(intent))
        (folder / "accepted.json").write_text('{"format": 1, "native_id": "7"}')
    all_active = measure("./jobtile status", 5)
    require_lines("running", MANY)
    for folder in folders[10:]:
        (folder / "end.json").write_text((first / "end.json").read_text())
    few_active = measure("./jobtile status", 11)
    require_lines("running", 10)
    yield times("status of 10,000 jobs with 10 active, against all active", few_active, all_active, 1 / 5)


if __name__ == "__main__":
    sys.exit(main(__doc__, scripts, listing))
