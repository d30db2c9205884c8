"""Times lockstep and its peers alternately on the same work, and prints the speed ratios."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
LOCKSTEP = Path(os.environ.get("LOCKSTEP_BIN", ROOT / "build/bin/lockstep"))
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]

# Does the work once, and returns its seconds.
Timed = Callable[[], float]


@dataclass(frozen=True)
class Peer:
    name: str
    run: Timed
    # The smallest ratio of the peer's time to lockstep's that meets the target.
    target: float


def parse_rounds(argv: list[str], description: str | None, default: int) -> int:
    parser = argparse.ArgumentParser(prog="./dev bench NAME", description=description)
    parser.add_argument("--rounds", type=int, default=default)
    rounds: int = parser.parse_args(argv).rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    return rounds


def seconds_text(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def time_alternately(candidates: list[Timed], rounds: int) -> list[list[float]]:
    """Every other round runs in reverse order, so that a drift in machine speed favours no candidate."""
    times: list[list[float]] = [[] for _ in candidates]
    for round_ in range(rounds):
        turns = list(zip(candidates, times, strict=True))
        for run, own in reversed(turns) if round_ % 2 else turns:
            own.append(run())
    return times


def report(work: str, own: list[float], peers: list[tuple[str, list[float], float]]) -> None:
    """`peers` has each one's name, times and target."""
    print(f"{work}: {seconds_text(statistics.median(own))}")
    for name, times, target in peers:
        ratios = [theirs / mine for theirs, mine in zip(times, own, strict=True)]
        ratio = statistics.median(ratios)
        print(
            f"  {ratio:.3g}× the speed ({min(ratios):.3g} to {max(ratios):.3g} in {len(own)} rounds)"
            f" of {name}, {seconds_text(statistics.median(times))};"
            f" target {target:.3g}×: {'met' if ratio >= target else 'MISSED'}",
            flush=True,
        )


def compare_speed(work: str, ours: Timed, peers: list[Peer], rounds: int) -> None:
    own, *others = time_alternately([ours, *(peer.run for peer in peers)], rounds)
    report(work, own, [(peer.name, times, peer.target) for peer, times in zip(peers, others, strict=True)])


def output_of(*command: object, expect: int = 0, env: Mapping[str, str] | None = None) -> str:
    """Returns a command's stdout. Exits on an unexpected exit code, so that a failure never looks fast."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, capture_output=True, text=True, env={**os.environ, **(env or {})}, check=False
    )
    if done.returncode != expect:
        raise SystemExit(f"{' '.join(words)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def time_call(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="lockstep-bench-") as folder:
        yield Path(folder)


def case_file(folder: Path, name: str, case: Mapping[str, Any]) -> Path:
    file = folder / f"{name}.yaml"
    file.write_text(json.dumps(case))
    return file


@contextlib.contextmanager
def native_timer(*arguments: object) -> Iterator[Callable[[str], Timed]]:
    """Starts bench/native/timer.cpp. Yields a function from the name of a piece of work to its Timed."""
    command = [str(word) for word in (LOCKSTEP.with_name("lockstep-bench"), *arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as timer:

        def ask(work: str) -> float:
            assert timer.stdin
            assert timer.stdout
            print(work, file=timer.stdin, flush=True)
            return float(timer.stdout.readline())

        yield lambda work: lambda: ask(work)
