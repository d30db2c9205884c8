"""A `lockstep run` in the background, for tests that stop or kill it or its ranks."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from conftest import BINARY, TIMEOUT_SECONDS, Run, environment

AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def mpirun(ranks: int) -> list[str]:
    """The launcher of the MPI that lockstep was built with."""
    cache = BINARY.parents[1] / "CMakeCache.txt"
    found = re.search(r"^MPIEXEC_EXECUTABLE:\w+=(.+)$", cache.read_text(), re.M) if cache.exists() else None
    program = found[1] if found else shutil.which("mpirun")
    assert program, "there is no mpirun"
    return [program, "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]


def events_in(journal: Path) -> list[dict[str, Any]]:
    *whole_lines, _ = journal.read_text().split("\n")
    return [json.loads(line) for line in whole_lines]


def events(folder: Path, kind: str, launch: int | str = "*") -> list[dict[str, Any]]:
    journals = sorted(folder.glob(f"journal/launch-{launch}/*.jsonl"))
    return [each for journal in journals for each in events_in(journal) if each["event"] == kind]


def state_of(pid: int) -> str:
    """Returns a process's state from /proc: T if it is stopped, Z if it is dead or gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


def children_of(pid: int) -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
    return found


def descendants_of(pid: int) -> list[int]:
    return [each for child in children_of(pid) for each in (child, *descendants_of(child))]


def wait_until(condition: Callable[[], Any], pause: float = 0.005) -> Any:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return value


class LiveRun:
    def __init__(self, case_file: Path, folder: Path, *flags: object, under: Sequence[str] = ()):
        self.case_file = case_file
        self.folder = folder
        self.process = subprocess.Popen(
            [*under, BINARY, "run", case_file, "--out", folder, *map(str, flags)],
            env=environment(AS_ROOT if under else None),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __enter__(self) -> "LiveRun":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.communicate()

    def wait_for(self, condition: Callable[[], Any]) -> Any:
        """Fails if the run ends first."""

        def holds() -> Any:
            assert self.process.poll() is None, "the run ended too soon:\n" + self.finish().output
            return condition()

        return wait_until(holds)

    def pid_of(self, rank: int, launch: int = 1) -> int:
        journal = self.folder / f"journal/launch-{launch}/rank-{rank}.jsonl"
        return self.wait_for(lambda: journal.exists() and events_in(journal))[0]["pid"]

    def stop_in(self, part_of_id: str, rank: int = 0, launch: int = 1) -> str:
        """Stops `rank` during the forwards of a run that it leads, and returns that run's id."""
        pid = self.pid_of(rank, launch)

        def current() -> str | None:
            last = events_in(self.folder / f"journal/launch-{launch}/rank-{rank}.jsonl")[-1]
            return last["run"] if last["event"] == "loaded" and part_of_id in last["run"] else None

        while True:
            self.wait_for(current)
            os.kill(pid, signal.SIGSTOP)
            self.wait_for(lambda: state_of(pid) == "T")
            if run := current():
                return run
            os.kill(pid, signal.SIGCONT)

    def finish(self) -> Run:
        stdout, stderr = self.process.communicate(timeout=TIMEOUT_SECONDS)
        return Run(self.process.returncode, stdout, stderr, self.case_file, self.folder)
