"""Runs `lockstep run` once, and measures the time and memory of the supervisor and its ranks."""

import json
import os
import re
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from .timing import LOCKSTEP

RANK_SUMMARY = re.compile(
    r"this rank was done after ([\d.]+) s, with at most (\d+) MB of memory; "
    r"it had waited ([\d.]+) s between runs and ([\d.]+) s within them"
)


@dataclass(frozen=True)
class Rank:
    seconds: float
    megabytes: float
    waited_between_runs: float
    waited_within_runs: float


@dataclass(frozen=True)
class RunUsage:
    folder: Path
    combinations: int
    seconds: float
    ranks: list[Rank]
    supervisor_megabytes: float
    supervisor_cpu_seconds: float

    @property
    def rank_megabytes(self) -> float:
        return max(rank.megabytes for rank in self.ranks)

    @property
    def working_seconds(self) -> float:
        """The time from the ranks' start until the last one finished."""
        return max(rank.seconds for rank in self.ranks)


def watch(process: subprocess.Popen[bytes]) -> tuple[float, float]:
    """Returns the process's own peak megabytes and CPU seconds. wait4 would include its children."""
    megabytes = seconds = 0.0
    while process.poll() is None:
        if peak := re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text()):
            megabytes = int(peak[1]) * 1024 / 1e6
        fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
        seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        time.sleep(0.01)
    return megabytes, seconds


def rank_of(log: Path) -> Rank:
    (numbers,) = RANK_SUMMARY.findall(log.read_text())
    return Rank(*map(float, numbers))


def measure_run(case: Path, *flags: str, **variables: str) -> RunUsage:
    out, log = case.with_suffix(""), case.with_suffix(".log")
    shutil.rmtree(out, ignore_errors=True)
    command = [str(LOCKSTEP), "run", str(case), "--device", "cpu", "--out", str(out), *flags]
    start = time.perf_counter()
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | variables) as process,
    ):
        supervisor = watch(process)
    seconds = time.perf_counter() - start
    if process.returncode != 0:
        raise SystemExit(f"{' '.join(command)} exited with {process.returncode}:\n{log.read_text()}")
    combinations = len(json.loads((out / "run.json").read_text())["combinations"])
    ranks = [rank_of(each) for each in sorted(out.glob("logs/rank-*.log"))]
    return RunUsage(out, combinations, seconds, ranks, *supervisor)
