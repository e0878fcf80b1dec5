#!/usr/bin/env python3
"""usage: packing.py JOBTILE. What a sweep of empty members costs on this machine, beside HyperQueue and xargs.

It needs the package hyperqueue in this Python.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from measuring import Cost, Result, in_turn, main, measure, times

MEMBERS = 2000
CORES = len(os.sched_getaffinity(0))
PEER = f"""
import hyperqueue, hyperqueue.cluster
tasks = hyperqueue.Job()
for member in range({MEMBERS}):
    tasks.program(["true"], stdout=f"peer/{{member}}.out", stderr=f"peer/{{member}}.err")
with hyperqueue.LocalCluster(worker_config=hyperqueue.cluster.WorkerConfig(cores={CORES})) as local:
    connection = local.client()
    connection.wait_for_jobs([connection.submit(tasks)])
"""


def describe_sweep(members: int, store: str) -> None:
    Path("sweep.toml").write_text(f"command = 'true {{{{member}}}}'\nsweep.member = {{ from = 1, to = {members} }}\n")
    os.environ.update(JOBTILE_HOME=os.path.abspath(store), JOBTILE_CLUSTER="local")


def wall_time(command: str) -> Cost:
    """The members are not children of the command that waits for them, so its CPU time would leave them out."""
    start = time.monotonic()
    measure(command, 1)
    return Cost(time.monotonic() - start, 0)


def beside_peers() -> Iterator[Result]:
    describe_sweep(MEMBERS, "store")
    Path("peer.py").write_text(PEER)
    submit = "./jobtile submit --wait sweep.toml"
    measure(submit, 1)
    files = len(list(Path("store").rglob("*")))
    yield Result("the stored files and folders, against the members", files, MEMBERS, "in all", 0.1)

    ours, peer = in_turn(5, lambda: wall_time(submit), lambda: wall_time(f"{sys.executable} peer.py"))
    yield times(f"{MEMBERS} members, against HyperQueue", ours, peer, 2 / 3)
    xargs = f"sh -c 'seq {MEMBERS} | xargs -P{CORES} -n1 true'"
    ours, floor = in_turn(5, lambda: wall_time(submit), lambda: wall_time(xargs))
    yield times("the same, against xargs", ours, floor, 2)


def waiting() -> Iterator[Result]:
    describe_sweep(100_000, "large-store")
    measure("./jobtile submit sweep.toml", 1)
    start = time.monotonic()
    cost = measure("./jobtile wait j1", 1)
    yield times("`wait` on 100,000 members, against the time it waits", cost, Cost(time.monotonic() - start, 0), 0.05)


if __name__ == "__main__":
    sys.exit(main(__doc__, beside_peers, waiting))
