"""What a check uses to run lockstep within its time limit, and to record what it finds."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.small_models import Case
from bench.verdict_run import Entry, first_tap
from bench.zoo import share_of

SOURCE = Path(__file__).resolve().parents[2]
# Set by Ctrl-C. It acts as a deadline that has passed.
STOP = threading.Event()


class Skipped(Exception):
    pass


class OutOfTime(Exception):
    pass


class NoResult(Exception):
    pass


@dataclass(frozen=True)
class Installation:
    lockstep: Path
    python: Path
    # A folder for PYTHONPATH.
    old_diffusers: Path | None = None


def passes(entry: Entry) -> bool:
    """A pass that compared few of the taps would show little."""
    return bool(entry["status"] == "pass") and share_of(entry) >= 0.9


@dataclass
class Runner:
    installation: Installation
    device: str
    logs: Path
    scratch: Path
    # On the clock of time.monotonic().
    deadline: float
    env: Mapping[str, str] = field(default_factory=dict)
    # Words that start each command.
    prefix: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list, init=False)
    failures: list[str] = field(default_factory=list, init=False)
    _commands: int = field(default=0, init=False)

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    def note(self, line: str) -> None:
        self.notes.append(line)

    def fail(self, line: str) -> None:
        self.failures.append(line)

    def expect(self, what: str, found: object, wanted: object) -> None:
        if found != wanted:
            self.fail(f"{what}: expected {wanted}, found {found}")

    def expect_backends(self, backends: set[str]) -> None:
        """Logs what carried the collectives. If the check asked for NCCL, that must be all."""
        self.note(f"collectives: {', '.join(sorted(backends))}")
        if "LOCKSTEP_NCCL_ON_SHARED_GPU" in self.env:
            self.expect("the collectives", backends, {"nccl"})

    def require(self, *modules: str) -> None:
        script = "import importlib.util as u, sys; print(*(m for m in sys.argv[1:] if not u.find_spec(m)))"
        if missing := self.execute(self.installation.python, "-c", script, *modules)[1].split():
            raise Skipped(f"it needs {', '.join(missing)}")

    def execute(self, *command: object) -> tuple[int | None, str]:
        """Returns the exit code, or None if the deadline stopped the command, and its standard output."""
        if _is_over(self.deadline):
            raise OutOfTime
        for folder in (self.logs, self.scratch):
            folder.mkdir(exist_ok=True)
        self._commands += 1
        output = self.logs / f"{self._commands}.out"
        programs = {"LOCKSTEP_BIN": self.installation.lockstep, "LOCKSTEP_PYTHON": self.installation.python}
        words = [*self.prefix, *map(str, command)]
        with output.open("w") as stdout, output.with_suffix(".err").open("w") as stderr:
            print(*words, file=stderr, flush=True)
            process = subprocess.Popen(
                words,
                cwd=self.scratch,
                env={**os.environ, **{name: str(path) for name, path in programs.items()}, **self.env},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
            return _wait(process, self.deadline), output.read_text(errors="replace")

    def last_errors(self) -> str:
        """The end of the latest command's standard error."""
        lines = (self.logs / f"{self._commands}.err").read_text(errors="replace").splitlines()
        return " | ".join(lines[1:][-5:])

    def lockstep(self, command: str, *arguments: object) -> dict[str, Any]:
        """Returns the command's JSON output."""
        code, text = self.execute(
            self.installation.lockstep, command, *arguments, "--device", self.device, "--json"
        )
        if code is None and not (command == "run" and text):
            raise OutOfTime
        if not text:
            raise NoResult(f"lockstep {command} exited {code}: {self.last_errors()}")
        document: dict[str, Any] = json.loads(text)
        return document

    def write(self, name: str, case: Case) -> Path:
        self.scratch.mkdir(exist_ok=True)
        file = self.scratch / f"{name}.yaml"
        file.write_text(json.dumps(case))
        return file

    def sweep(
        self, cases: Mapping[str, Case | Path], *flags: object, is_right: Callable[[Entry], bool] = passes
    ) -> dict[str, Any]:
        """Runs `cases` in one launch, records each wrong verdict, and returns run.json."""
        files = [case if isinstance(case, Path) else self.write(name, case) for name, case in cases.items()]
        out = self.scratch / "run"
        try:
            report = self.lockstep("run", *files, *flags, "--set", "store=none", "--out", out)
        finally:
            if (out / "logs").exists():
                shutil.copytree(out / "logs", self.logs / f"{self._commands}-ranks")
            shutil.rmtree(out, ignore_errors=True)
        is_cut_short = bool(report["stopped"]) and _is_over(self.deadline)
        entries = [each for each in report["combinations"] if not is_cut_short or each["status"] != "not_run"]
        for entry in entries:
            if not is_right(entry):
                place = f" at {first_tap(entry)}" if first_tap(entry) else ""
                self.fail(f"{entry['id']}: {entry['status']}{place}: {entry['reason'] or entry['taps']}")
        counts = Counter(each["status"] for each in report["combinations"])
        self.note(", ".join(f"{count} {status}" for status, count in counts.items()))
        if is_cut_short:
            raise OutOfTime
        devices = {each.partition(":")[0] for each in report["environment"]["devices"]}
        self.expect("the device", devices, {self.device})
        return report


def _is_over(deadline: float) -> bool:
    return STOP.is_set() or time.monotonic() >= deadline


def _wait(process: subprocess.Popen[bytes], deadline: float) -> int | None:
    while not _is_over(deadline):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(0.2)
    # lockstep then ends its ranks, and reports what it has.
    os.killpg(process.pid, signal.SIGTERM)
    try:
        process.wait(15)
    except subprocess.TimeoutExpired:
        process.kill()
    return None
