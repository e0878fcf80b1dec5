#!/usr/bin/env python3
"""usage: placement.py JOBTILE

Measures placement and launch against their targets, in CPU seconds of whole processes, and fails if one is missed.
It needs Open MPI 4 as mpirun.openmpi, hwloc's lstopo-no-graphics, and two cores.
"""

import json
import os
import shlex
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

NODES, CORES = 8000, 128
RANKS = NODES * CORES
MPIRUN = "mpirun.openmpi --allow-run-as-root"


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
    return Cost(statistics.median(cost.seconds for cost in costs), max(cost.mebibytes for cost in costs))


def require_lines(marker: str, wanted: int) -> None:
    with open("out") as output:
        if (found := sum(marker in line for line in output)) != wanted:
            sys.exit(f"the output has {found} lines with {marker!r}, not {wanted}")


def times(what: str, ours: Cost, other: Cost, most: float) -> Result:
    return Result(what, ours.seconds * 1000, other.seconds * 1000, "ms", most)


def kind(names: str, cores_per_socket: int) -> str:
    return f"[[nodes]]\nnames = '{names}'\nsockets = 2\ncores_per_socket = {cores_per_socket}\nmemory = '512G'\n"


def planning() -> Iterator[Result]:
    Path("huge").write_text(kind(f"c[0001-{NODES}]", CORES // 2))
    Path("kinds").write_text("".join(kind(f"k{n}n[001-500]", 8 + 4 * n) for n in range(20)))
    Path("million").write_text(f"processes = {RANKS}")
    Path("five").write_text("processes = 5\nthreads_per_process = 8")
    Path("too-many").write_text("processes = 200_000\nthreads_per_process = 8")

    ours = measure("./jobtile plan million --cluster huge --format rankfile", 5)
    require_lines(" slot=", RANKS)
    measure(f"lstopo-no-graphics -i 'package:2 numa:1 core:{CORES // 2} pu:1' --of xml node.xml", 1)
    simulator = f"--mca ras simulator --mca ras_simulator_num_nodes {NODES} --mca ras_simulator_topo_files node.xml"
    mapping = f"--mca plm_rsh_agent false --map-by ppr:{CORES}:node --bind-to none --display-diffable-map"
    # A run that only maps ends with an error, so it is judged by the map that it prints.
    peer = measure(f"{MPIRUN} --do-not-launch {simulator} {mapping} -np {RANKS} true", 1, None)
    require_lines("<process rank=", RANKS)
    yield times("1,024,000 ranks with their cores, against Open MPI choosing hosts", ours, peer, 1 / 20)
    yield Result("memory for the same", ours.mebibytes, peer.mebibytes, "MiB", 1 / 8)

    small = measure("./jobtile plan five --cluster huge", 301)
    text = measure("./jobtile plan million --cluster huge", 301)
    yield times("the text plan of that job, against a plan of 5 ranks", text, small, 3)
    refusal = measure("./jobtile plan too-many --cluster kinds", 301, code=1)
    require_lines("it fits with", 2)
    yield times("a refusal with its fixes on 10,000 nodes of 20 kinds, against the same", refusal, small, 3)


def launching() -> Iterator[Result]:
    ours = measure("./jobtile run -n 2 --set launcher=direct -- true", 101)
    yield times(
        "2 plain copies, against mpirun -np 2", ours, measure(f"{MPIRUN} --oversubscribe -np 2 true", 11), 1 / 10
    )

    # The shim is started by hand on a real run's instructions, once as they are and once for half a million nodes.
    Path("keep").write_text('cp "$(dirname "$JOBTILE_HOSTFILE")/launch.json" .')
    measure("./jobtile run -n 2 --set launcher=direct -- sh keep", 1)
    launch, costs = json.loads(Path("launch.json").read_text()), []
    for nodes in (1, RANKS // 2):
        launch["numbering"]["runs"][0][0] = nodes
        launch["commands"] = [[{"Unix": list(b"true")}]]
        Path(f"run{nodes}").mkdir()
        Path(f"run{nodes}/launch.json").write_text(json.dumps(launch))
        os.environ["RANK"] = str(2 * nodes - 1)
        costs.append(measure(f"./jobtile __relay run{nodes} RANK", 301))
    yield times("the shim of rank 1,023,999, against that of rank 1", costs[1], costs[0], 1.25)


def main(arguments: list[str]) -> int:
    if len(arguments) != 1:
        print(__doc__, file=sys.stderr)
        return 2
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(arguments[0], f"{folder}/jobtile")
        os.chdir(folder)
        results = [*planning(), *launching()]
    print(*results, sep="\n")
    return 0 if all(result.holds() for result in results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
