#!/usr/bin/env python3
"""usage: bench/reading.py JOBTILE

Measures how the cost of each reader grows from a large input to one of ten times its size.
"""

import json
import struct
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from measuring import Cost, Result, in_turn, kind, main, measure, times

# Ten times the input may cost this much more, which allows for sorting and for the caches.
MOST = 15
JSDL = "http://schemas.ggf.org/jsdl/2005/11/jsdl"


def each(size: int, line: Callable[[int], str]) -> str:
    return "".join(line(number) + "\n" for number in range(size))


def jsdl(size: int) -> str:
    variables = each(size, lambda n: f"<p:Environment name='V{n}'>{n}</p:Environment>")
    program = f"<p:POSIXApplication><p:Executable>a</p:Executable>{variables}</p:POSIXApplication>"
    description = f"<JobDescription><Application>{program}</Application></JobDescription>"
    return f"<JobDefinition xmlns='{JSDL}' xmlns:p='{JSDL}-posix'>{description}</JobDefinition>"


def hwloc(size: int) -> str:
    cores = each(size, lambda n: f"<object type='Core'><object type='PU' os_index='{n}'/></object>")
    package = f"<object type='Package'>{cores}</object>"
    return f"<topology version='2.0'><object type='Machine'>{package}</object></topology>"


def script(size: int) -> str:
    steps = each(size, lambda n: f"x{n}=$((SLURM_NTASKS / 2))\nsrun -n $x{n} ./a {n} >out.$SLURM_JOB_ID")
    return f"#!/bin/bash\n#SBATCH -n4\n{steps}"


def schedule(size: int) -> str:
    def rank(n: int) -> str:
        return f"rank {n} {{\nl1: send 8b to {(n + 1) % size} tag 0\nl2: recv 8b from {(n - 1) % size} tag 0\n}}"

    return f"num_ranks {size}\n{each(size, rank)}"


def recording(size: int) -> str:
    def record(event: int, peer: int, start: int) -> bytes:
        return struct.pack("<BBBBIiiqqQQ", event, 0, event == 11, 0, 0, peer, 0, start, start + 500, 0, 8)

    Path("trace").mkdir(exist_ok=True)
    for rank in range(2):
        header = struct.pack("<16sIIIIqq64s176s", b"jobtile trace\n", 1, rank, 2, 1, 0, 0, b"host", b"main")
        calls = (record(event, 1 - rank, 4000 * step + 1000 * event) for step in range(size) for event in (1, 2))
        Path(f"trace/rank-{rank}.trace").write_bytes(header + b"".join(calls) + record(11, 0, 4000 * size))
    return ""


def variables(size: int) -> dict[str, str]:
    return {f"V{n}": str(n) for n in range(size)}


CONVERT = "convert file --to json --cluster local"
READERS: list[tuple[str, int, str, Callable[[int], str]]] = [
    ("TOML variables", 2000, CONVERT, lambda size: "[environment]\n" + each(size, lambda n: f"V{n} = 'a'")),
    ("JSON variables", 2000, CONVERT, lambda size: json.dumps({"environment": variables(size)})),
    ("PSI/J variables", 2000, CONVERT, lambda size: json.dumps({"resources": {}, "environment": variables(size)})),
    ("JSDL variables", 2000, CONVERT, jsdl),
    ("SAGA arguments", 2000, CONVERT, lambda size: f"Executable = a\nArguments = {json.dumps(list(variables(size)))}"),
    ("launches, linted", 1000, "check file --cluster local", script),
    ("launches, translated", 1000, "script file --for pbs --cluster local", script),
    ("groups of nodes", 1000, "cluster --cluster file", lambda size: each(size, lambda n: kind(f"r{n}n", 8 + n % 20))),
    ("cores in hwloc XML", 1000, "cluster --cluster hwloc.toml", hwloc),
    ("rows of a sweep", 10_000, "plan rows.toml --cluster local", lambda size: "a,b\n" + each(size, "{0},x{0}".format)),
    ("timed steps", 10_000, "skew balance file", lambda size: "a_compute,b_compute\n" + each(size, "1.{0},2".format)),
    ("edges of a graph", 10_000, "skew bound file", lambda size: each(size, lambda n: f"{n} {(n + 1) % size}")),
    ("ranks in GOAL", 10_000, "skew simulate file", schedule),
    ("recorded steps", 10_000, "skew report trace", recording),
]


def read(command: str, make: Callable[[int], str], size: int) -> Cost:
    Path("file").write_text(make(size))
    return measure(f"./jobtile {command}", 1)


def growth() -> Iterator[Result]:
    Path("hwloc.toml").write_text("[[nodes]]\nnames = 'n'\ntopology = 'file'")
    Path("rows.toml").write_text("sweep.rows = 'file'")
    for what, size, command, make in READERS:
        costs = in_turn(5, partial(read, command, make, size), partial(read, command, make, 10 * size))
        yield times(f"{10 * size} {what}, against a tenth", costs[1], costs[0], MOST)
        yield Result("  their memory", costs[1].mebibytes, costs[0].mebibytes, "MiB", MOST)


if __name__ == "__main__":
    sys.exit(main(__doc__, growth))
