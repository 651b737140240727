"""What the benchmark commands share: entrants, the timed programs, laps and tables."""

import argparse
import math
import os
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn, TypeVar

HERE = Path(__file__).resolve().parent
KIB, MIB = 1 << 10, 1 << 20
ROW_CAP = 10.0  # in a mean, so that no single row can buy the result
OPERATIONS = ("tag_", "match", "am_lat", "put", "get", "fadd")  # ucp_bench's; the rest are patterns
PEER_HELP = "a folder with a libucp.so.0, and settings for it alone: LIBDIR[,VAR=VALUE...]"

T = TypeVar("T")


class Failure(Exception):
    """A timed program crashed, hung or moved wrong data."""


@dataclass(eq=False)
class Entrant:
    """A libucp with its settings, or no library at all."""

    name: str
    folder: Path | None = None
    settings: dict[str, str] = field(default_factory=dict)
    wrapper: Sequence[str] = ()  # a command that starts its programs

    def environment(self) -> dict[str, str]:
        """The caller's own UCX settings would spoil a comparison of defaults."""
        clean = {name: value for name, value in os.environ.items() if not name.startswith("UCX_")}
        return clean | self.settings


BARE = Entrant("no library")


def library_folder(folder: Path) -> Path:
    if not (folder / "libucp.so.0").exists():
        raise argparse.ArgumentTypeError(f"no libucp.so.0 in {folder}")
    return folder.resolve()


def installation(prefix: str) -> Entrant:
    return Entrant("Weft", library_folder(Path(prefix, "lib")))


def peer(text: str) -> Entrant:
    folder, *settings = text.split(",UCX_")
    pairs = (f"UCX_{setting}".partition("=") for setting in settings)
    return Entrant("UCX", library_folder(Path(folder)), {name: value for name, _, value in pairs})


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def make_parser(description: str | None, laps: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("weft", metavar="PREFIX", type=installation, help="an installed Weft")
    parser.add_argument("--laps", type=positive, default=laps, help=f"default: {laps}")
    return parser


def add_race_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--wrapper", type=shlex.split, default=(), help="weft-run, with options")
    parser.add_argument("--mean", type=float, default=0, help="least geometric mean")
    parser.add_argument("--worst", type=float, default=0, help="least speed-up of a row")


class Programs:
    """The timed programs, each compiled on first use and run on any entrant."""

    def __init__(self, weft: Entrant) -> None:
        assert weft.folder is not None
        self.library = weft.folder
        self.scratch = tempfile.TemporaryDirectory()

    def build(self, name: str) -> Path:
        program = Path(self.scratch.name, name)
        if not program.exists():
            command = ["cc", "-O2", "-std=gnu11", "-D_GNU_SOURCE", "-pthread", f"{HERE}/{name}.c"]
            if name not in ("bare", "load"):
                command += [f"-I{self.library.parent}/include", f"-L{self.library}"]
                command += [f"-Wl,-rpath-link,{self.library}", "-lucp", "-lucs"]
            subprocess.run([*command, "-o", str(program)], check=True)
        return program

    def run(
        self, entrant: Entrant, name: str, *words: object, tool: Sequence[str] = (), **settings: str
    ) -> list[float]:
        """Returns the numbers on the program's last line. `tool` is a command that starts it."""
        env = entrant.environment() | settings | {"LD_LIBRARY_PATH": str(entrant.folder or "")}
        arguments = [str(word) for word in words]
        command = [*entrant.wrapper, *tool, str(self.build(name)), *arguments]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise Failure(
                f"{entrant.name}: {name} {' '.join(arguments)}: status {done.returncode}\n"
                + (done.stdout + done.stderr)[-500:]
            )
        return [float(word) for word in done.stdout.splitlines()[-1].split()]

    def time_row(self, entrant: Entrant, row: Sequence[str]) -> float:
        """Nanoseconds per operation for a row: UCX_TLS test size [touch]."""
        name = "ucp_bench" if row[1].startswith(OPERATIONS) else "patterns"
        name = "bare" if entrant is BARE else name
        return self.run(entrant, name, *row[1:], UCX_TLS=row[0])[0]

    def name_peers(self, peers: Iterable[Entrant]) -> None:
        for entrant in peers:
            _, major, minor = self.run(entrant, "load")
            settings = (f"{name}={value}" for name, value in entrant.settings.items())
            entrant.name = " ".join([f"UCX {major:.0f}.{minor:.0f}", *settings])


def take_turns(
    entrants: Sequence[Entrant], laps: int, measure: Callable[[Entrant], T]
) -> dict[Entrant, list[T]]:
    """Entrants run back to back, in random order, so that a lap shares the machine's state."""
    results: dict[Entrant, list[T]] = {entrant: [] for entrant in entrants}
    for _ in range(laps):
        for entrant in random.sample(entrants, len(entrants)):
            results[entrant].append(measure(entrant))
    return results


def speedup(ours: Sequence[float], theirs: Sequence[float]) -> float:
    return statistics.median(their / our for our, their in zip(ours, theirs))


def middle_lap(ours: Sequence[float], rivals: Iterable[Sequence[float]]) -> tuple[int, float]:
    """The lap with the median speed-up against the best rival, and that speed-up.

    A table shows that one lap's times, since medians of their own could contradict the ratio.
    """
    laps = range(len(ours))
    best = [min(times) for times in zip(*rivals)]
    against_best = [0.0 if ours[n] == math.inf else best[n] / ours[n] for n in laps]
    lap = sorted(laps, key=against_best.__getitem__)[(len(ours) - 1) // 2]
    return lap, against_best[lap]


def judge(results: dict[str, float], rivals: str, args: argparse.Namespace) -> int:
    """Prints the summary of a race, and returns its exit status."""
    worst = min(results, key=results.__getitem__)
    if results[worst] == 0 or math.inf in results.values():
        print("\nA row failed on Weft, or on every peer.")
        return 1
    mean = statistics.geometric_mean(min(result, ROW_CAP) for result in results.values())
    print(
        f"\nGeometric mean {mean:.2f}x {rivals} over {len(results)} rows; "
        f"worst {results[worst]:.2f}x ({worst})."
    )
    return int(mean < args.mean or results[worst] < args.worst)


def size_text(size: float) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:.4g} {name}"
    return f"{size:.0f} B"


class Table:
    """Prints Markdown that also lines up on a terminal, a row at a time."""

    def __init__(self, first_width: int, *titles: str, width: int = 10) -> None:
        self.widths = [first_width, *(max(width, len(title)) for title in titles[1:])]
        self.row(*titles)
        self.row("-" * first_width, *("-" * (width - 1) + ":" for width in self.widths[1:]))

    def row(self, first: str, *rest: str) -> None:
        cells = (cell.rjust(width) for cell, width in zip(rest, self.widths[1:]))
        print("|", " | ".join([first.ljust(self.widths[0]), *cells]), "|", flush=True)


def run_isolated(main: Callable[[], int]) -> NoReturn:
    """Runs the command in a network namespace of its own, which has only loopback."""
    if "WEFT_BENCH_ISOLATED" not in os.environ:
        os.environ["WEFT_BENCH_ISOLATED"] = "1"
        flags = "-n" if os.geteuid() == 0 else "-rn"
        script = 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"'
        os.execvp(
            "unshare", ["unshare", flags, "sh", "-c", script, "sh", sys.executable, *sys.argv]
        )
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(str(failure))
