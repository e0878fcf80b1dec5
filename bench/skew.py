#!/usr/bin/env python3
"""usage: bench/skew.py JOBTILE

Measures the skew commands of a release build. It needs mpicc.
"""

import shutil
import statistics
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
    sys.exit(main(__doc__, simulation, bounds, recorder))
