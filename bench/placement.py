#!/usr/bin/env python3
"""usage: placement.py JOBTILE

Measures placement and launch against their targets, in CPU seconds of whole processes, and fails if one is missed.
It needs Open MPI 4 as mpirun.openmpi, hwloc's lstopo-no-graphics, and two cores.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from measuring import Result, in_turn, kind, main, measure, require_lines, times

NODES, CORES = 8000, 128
RANKS = NODES * CORES
MPIRUN = "mpirun.openmpi --allow-run-as-root"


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
    ours, peer = in_turn(
        41,
        lambda: measure("./jobtile run -n 2 --set launcher=direct -- true", 5),
        lambda: measure(f"{MPIRUN} --oversubscribe -np 2 true", 1),
    )
    yield times("2 plain copies, against mpirun -np 2", ours, peer, 1 / 10)

    # The shim is started by hand on a real run's instructions, once as they are and once for half a million nodes.
    Path("keep").write_text('[ "$JOBTILE_RANK" = 1 ] || cp "$(dirname "$JOBTILE_HOSTFILE")/launch.json" .')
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


if __name__ == "__main__":
    sys.exit(main(__doc__, planning, launching))
