"""What the benchmarks share: the cost of a whole process, and its comparison with a target."""

from __future__ import annotations

import os
import shlex
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Cost:
    seconds: float
    mebibytes: float


@dataclass
class Result:
    what: str
    ours: float
    other: float
    unit: str
    most: float

    def holds(self) -> bool:
        return self.ours <= self.other * self.most

    def __str__(self) -> str:
        figures = f"{self.ours:.2f} against {self.other:.2f} {self.unit}, {self.ours / self.other:.3f} of it"
        return f"{'ok    ' if self.holds() else 'MISSED'} {self.what}: {figures} (at most {self.most:.3f})"


def measure(command: str, runs: int, code: int | None = 0) -> Cost:
    """The median of several runs. The last one's output is left in the file `out`."""
    words, costs = shlex.split(command), []
    to_file = [
        (os.POSIX_SPAWN_OPEN, 1, "out", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    for _ in range(runs):
        _, status, usage = os.wait4(os.posix_spawnp(words[0], words, os.environ, file_actions=to_file), 0)
        if code not in (None, os.waitstatus_to_exitcode(status)):
            sys.exit(f"{command} failed:\n{Path('out').read_text()[-2000:]}")
        costs.append(Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    return typical(costs)


def typical(costs: Sequence[Cost]) -> Cost:
    return Cost(statistics.median(cost.seconds for cost in costs), max(cost.mebibytes for cost in costs))


def in_turn(rounds: int, one: Callable[[], Cost], other: Callable[[], Cost]) -> tuple[Cost, Cost]:
    """A shared machine's speed drifts within seconds, so the two sides of a narrow ratio take turns."""
    first, second = zip(*((one(), other()) for _ in range(rounds)))
    return typical(first), typical(second)


def require_lines(marker: str, wanted: int) -> None:
    with open("out") as output:
        if (found := sum(marker in line for line in output)) != wanted:
            sys.exit(f"the output has {found} lines with {marker!r}, not {wanted}")


def times(what: str, ours: Cost, other: Cost, most: float) -> Result:
    return Result(what, ours.seconds * 1000, other.seconds * 1000, "ms", most)


def kind(names: str, cores_per_socket: int) -> str:
    return f"[[nodes]]\nnames = '{names}'\nsockets = 2\ncores_per_socket = {cores_per_socket}\nmemory = '512G'\n"


def main(usage: str | None, *benchmarks: Callable[[], Iterator[Result]]) -> int:
    """Runs them in a new folder, where the binary is ./jobtile."""
    if len(sys.argv) != 2:
        print(usage, file=sys.stderr)
        return 2
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(sys.argv[1], f"{folder}/jobtile")
        os.chdir(folder)
        results = [result for benchmark in benchmarks for result in benchmark()]
    print(*results, sep="\n")
    return 0 if all(result.holds() for result in results) else 1
