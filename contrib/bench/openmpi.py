"""Races under Open MPI: on Weft, on another UCX, and on Open MPI's own shared memory."""

import argparse
import shutil
import subprocess
from collections.abc import Callable, Iterable

import common
from common import Entrant

OWN_SHM = Entrant("ob1/vader")
MPIRUN = "mpirun.openmpi"

Measure = Callable[[Entrant], dict[str, float]]


def parse(description: str | None, laps: int, program: str, package: str) -> argparse.Namespace:
    parser = common.make_parser(description, laps)
    parser.add_argument("peer", metavar="PEER", type=common.peer, help=common.PEER_HELP)
    common.add_race_options(parser)
    args = parser.parse_args()
    if not (shutil.which(program) and shutil.which(MPIRUN)):
        parser.error(f"needs {program} and {MPIRUN}: apt-get install {package} openmpi-bin")
    common.Programs(args.weft).name_peers([args.peer])
    args.weft.wrapper = args.wrapper
    return args


def options(entrant: Entrant) -> list[str]:
    if entrant.folder is None:
        return "--mca pml ob1 --mca btl self,vader".split()
    use_ucx = "--mca pml ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any".split()
    if entrant.wrapper:
        return use_ucx
    # A preload takes UCX, and nothing else, from a folder that may hold a whole distribution.
    libraries = ":".join(f"{entrant.folder}/libuc{layer}.so.0" for layer in "ptsm")
    return [*use_ucx, "-x", f"LD_PRELOAD={libraries}"]


def run(entrant: Entrant, *words: str) -> str:
    """Runs two ranks, each bound to a core, and returns what they print."""
    launch = f"{MPIRUN} --allow-run-as-root --timeout 120 -n 2 --bind-to core".split()
    command = [*entrant.wrapper, *launch, *options(entrant), *words]
    done = subprocess.run(
        command, env=entrant.environment(), capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise common.Failure(f"{' '.join(command)}\n{done.stdout}{done.stderr}")
    return done.stdout


def race(args: argparse.Namespace, title: str, jobs: Iterable[Measure]) -> int:
    """Each job gives nanoseconds by row. Returns the exit status."""
    entrants = [args.weft, args.peer, OWN_SHM]
    table = common.Table(len(title), title, *(entrant.name for entrant in entrants), "vs better")
    results: dict[str, float] = {}
    for job in jobs:
        laps = common.take_turns(entrants, args.laps, job)
        for row in laps[args.weft][0]:
            times = [[each[row] for each in laps[entrant]] for entrant in entrants]
            lap, results[row] = common.middle_lap(times[0], times[1:])
            table.row(row, *(f"{each[lap]:,.0f}" for each in times), f"{results[row]:.2f}x")
    return common.judge(results, "the better rival", args)
