#!/usr/bin/env python3
"""usage: bench/skew.py JOBTILE

Measures the skew commands of a release build. It needs mpicc.
"""

import random
import shutil
import statistics
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from measuring import Cost, Result, in_turn, main, measure, times

CALLS = Path(__file__).resolve().with_name("calls.c")
Peers = Callable[[int, int], tuple[list[int], list[int]]]


def ring(rank: int, ranks: int) -> tuple[list[int], list[int]]:
    return [(rank + 1) % ranks], [(rank - 1) % ranks]


def flood(rank: int, ranks: int) -> tuple[list[int], list[int]]:
    return ([0], []) if rank else ([], [-1] * (ranks - 1))


def all_to_all(rank: int, ranks: int) -> tuple[list[int], list[int]]:
    others = [(rank + step) % ranks for step in range(1, ranks)]
    return others, others[::-1]


def simulated(peers: Peers, ranks: int, steps: int) -> Cost:
    with open("input.goal", "w") as goal:
        goal.write(f"num_ranks {ranks}\n")
        for rank in range(ranks):
            targets, sources = peers(rank, ranks)
            messages = [f"send 1024b to {to}" for to in targets] + [f"recv 1024b from {source}" for source in sources]
            goal.write(f"rank {rank} {{\n")
            for step in range(steps):
                goal.write(f"c{step}: calc 100000\n")
                goal.writelines(f"c{step} requires m{step - 1}_{at}\n" for at in range(len(messages) if step else 0))
                goal.writelines(
                    f"m{step}_{at}: {message} tag {step}\nm{step}_{at} requires c{step}\n"
                    for at, message in enumerate(messages)
                )
            goal.write("}\n")
    return measure("./jobtile skew simulate input.goal --format json", 1)


def simulation() -> Iterator[Result]:
    for name, peers, small, large, steps in [
        ("ring", ring, 16384, 65536, 10),
        ("flood", flood, 16384, 65536, 4),
        ("all-to-all", all_to_all, 256, 512, 1),
    ]:
        what = f"{name} of {large} ranks, against {small} with a quarter of the messages"
        costs = in_turn(5, partial(simulated, peers, large, steps), partial(simulated, peers, small, steps))
        yield times(what, *costs, 8)


def bounds() -> Iterator[Result]:
    large, small = (measure(f"./jobtile skew bound grid:{side}x{side}", 9) for side in (1000, 4))
    yield times("the bound of a million-rank grid, against 16 ranks", large, small, 20)


def write_allreduces(folder: Path, ranks: int, steps: int) -> None:
    """Each step takes 2 ms, and every rank but one works for about half of that."""
    record = struct.Struct("<BBBBIiiqqQQ")

    def calls(work: int) -> bytes:
        starts = (step * 2_000_000 + work - random.randrange(10_000) for step in range(steps))
        sums = (record.pack(3, 0, 0, 0, 0, -2, 13, at, step * 2_000_000, 0, 8) for step, at in enumerate(starts, 1))
        return b"".join(sums) + record.pack(11, 0, 1, 0, 0, -2, 0, steps * 2_000_000, steps * 2_000_000, 0, 0)

    folder.mkdir()
    slow, *usual = (calls(work) for work in [1_995_000] + [1_000_000] * 31)
    for rank in range(ranks):
        host = f"c{rank // 32}".encode()
        header = struct.pack("<16s4I2q64s176s", b"jobtile trace\n", 1, rank, ranks, 1, 0, 0, host, b"main")
        (folder / f"rank-{rank}.trace").write_bytes(header + (slow if rank == ranks // 2 else random.choice(usual)))


def report() -> Iterator[Result]:
    write_allreduces(Path("sums"), 1000, 10_000)
    files = sorted(Path("sums").iterdir())
    hashing = partial(measure, f"sha256sum {' '.join(map(str, files))}", 1)
    ours, floor = in_turn(3, partial(measure, "./jobtile skew report sums --format json", 1), hashing)
    yield times("a report on ten million records, against sha256sum", ours, floor, 2)
    yield Result("  its memory", ours.mebibytes, sum(file.stat().st_size for file in files) / 2**20, "MiB", 0.5)


def recorder() -> Iterator[Result]:
    def once(command: tuple[str, ...]) -> float:
        shutil.rmtree("trace", ignore_errors=True)
        return float(subprocess.check_output(command, stderr=subprocess.DEVNULL))

    def nanoseconds(*command: str) -> float:
        return statistics.median(once(command) for _ in range(5))

    subprocess.run(["mpicc", "-O2", "-o", "calls", CALLS], check=True)
    added = nanoseconds("./jobtile", "skew", "record", "--out", "trace", "--", "./calls") - nanoseconds("./calls")
    yield Result("added to a recorded call", added, 120, "ns", 1)


if __name__ == "__main__":
    sys.exit(main(__doc__, simulation, bounds, report, recorder))
