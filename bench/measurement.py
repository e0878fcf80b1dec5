#!/usr/bin/env python3
"""usage: measurement.py JOBTILE. What it costs that every rank is measured: while it runs, and at its start."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from measuring import Cost, Result, in_turn, main, measure, times

SECONDS = 120
# It holds memory in a child and has threads, and at its end prints the nanoseconds for which its shim has run.
RANK = f"""
import os, subprocess, sys, threading, time
def shim(): return int(open(f"/proc/{{os.getppid()}}/schedstat").read().split()[0])
before = shim()
child = subprocess.Popen([sys.executable, "-c", "import time; held = b'x' * (1 << 30); time.sleep({SECONDS})"])
for _ in range(7): threading.Thread(target=time.sleep, args=({SECONDS},)).start()
child.wait()
print(shim() - before)
"""
# Only a run inside a stored job is measured, so this file times those from the script of one.
FROM_A_SCRIPT = "--from-a-script"


def stored_job(keys: dict[str, object]) -> str:
    """Runs a job on this machine, and returns its output."""
    Path("job.json").write_text(json.dumps(keys))
    environment = os.environ | {"JOBTILE_HOME": os.path.abspath("home"), "JOBTILE_CLUSTER": "local"}

    def jobtile(*words: str) -> str:
        return subprocess.run(["./jobtile", *words], env=environment, check=True, capture_output=True, text=True).stdout

    return jobtile("logs", jobtile("submit", "--wait", "job.json").strip())


def while_it_runs() -> Iterator[Result]:
    shim_ms = int(stored_job({"command": [sys.executable, "-c", RANK]})) / 1e6
    yield Result("the shim of a rank of 2 processes, 9 threads and 1 GiB", shim_ms, SECONDS * 1000, "ms", 0.001)


def two_copies(is_measured: str) -> Cost:
    os.environ["JOBTILE_MEASURE"] = is_measured
    return measure("./jobtile run -n 2 --set launcher=direct -- true", 1)


def at_the_start() -> Iterator[Result]:
    script = f"{sys.executable} {Path(__file__).resolve()} {FROM_A_SCRIPT}"
    measured, plain = (Cost(float(word), 0) for word in stored_job({"script": script, "processes": 2}).split())
    yield times("starting 2 plain copies with and without measuring", measured, plain, 1.1)


if __name__ == "__main__":
    if sys.argv[1:] == [FROM_A_SCRIPT]:
        print(*(cost.seconds for cost in in_turn(300, lambda: two_copies("yes"), lambda: two_copies("no"))))
    else:
        sys.exit(main(__doc__, at_the_start, while_it_runs))
