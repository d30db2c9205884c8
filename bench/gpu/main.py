"""Runs the checks, most valuable first, and logs each result as it comes.

It exits 1 if a check failed or did not finish, or none passed. One that lacks a package is skipped.
"""

import argparse
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from bench.gpu.checks import CHECKS, Check
from bench.gpu.install import install
from bench.gpu.runner import STOP, Installation, NoResult, OutOfTime, Runner, Skipped

# The share of the time that is kept for the checks that need the GPU to themselves.
_SHARE_ALONE = 0.3
# For lockstep to end its ranks after the last deadline.
_SECONDS_TO_STOP = 25


def torch_problem(device: str) -> str:
    if importlib.util.find_spec("torch") is None:
        return "it has no torch"
    probe = [
        sys.executable,
        "-W",
        "ignore",
        "-c",
        "import sys, torch; sys.exit(not torch.cuda.is_available())",
    ]
    if device == "cuda" and subprocess.run(probe, check=False).returncode != 0:
        return "its torch finds no GPU, so only `--device cpu` can run"
    return ""


def parse_options(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run.sh", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is for a rehearsal")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("lockstep-checks"),
        help="the folder of the logs (default: %(default)s)",
    )
    names = [each.name for each in CHECKS]
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, metavar="CHECK", help="of " + ", ".join(names)
    )
    parser.add_argument("--minutes", type=float, default=8, help="the time limit (default: %(default)s)")
    cores = len(os.sched_getaffinity(0))
    parser.add_argument(
        "--jobs",
        type=int,
        default=min(max(cores // 3, 2), 6),
        help="checks run at once (default: %(default)s)",
    )
    parser.add_argument("--wheels", type=Path, help="install from this folder, instead of using LOCKSTEP_BIN")
    options = parser.parse_args(argv)
    for name in ("jobs", "minutes"):
        if not getattr(options, name) >= 1:
            parser.error(f"--{name} must be at least 1")
    if problem := torch_problem(options.device):
        parser.exit(2, f"cannot check with {sys.executable}: {problem}. PYTHON names another interpreter\n")
    return options


class Log:
    def __init__(self, folder: Path) -> None:
        self.began = time.monotonic()
        # A folder for each run, so that no earlier result is lost or taken for a new one.
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=folder)).resolve()
        self.folder.chmod(0o755)
        self.file = self.folder / "results.log"

    def write(self, heading: str, lines: list[str]) -> None:
        text = f"{time.monotonic() - self.began:4.0f} s  {heading}\n"
        text += "".join(f"          {line}\n" for line in lines)
        with self.file.open("a") as file:
            file.write(text)
        print(text, end="", flush=True)


def run_check(check: Check, runner: Runner, log: Log) -> str:
    began = time.monotonic()
    status = "pass"
    try:
        if check.needs_gpu and not runner.on_gpu:
            raise Skipped("it needs a GPU")
        check.function(runner)
    except Skipped as reason:
        status = "skipped"
        runner.note(str(reason))
    except OutOfTime:
        status = "stopped" if STOP.is_set() else "out of time"
    except NoResult as error:
        runner.fail(str(error))
    except Exception:
        runner.fail(traceback.format_exc(limit=-2).strip())
    status = "FAILED" if runner.failures else status
    lines = runner.notes + runner.failures[:20]
    if len(runner.failures) > 20:
        lines.append(f"and {len(runner.failures) - 20} more")
    log.write(f"{status}: {check.name} ({time.monotonic() - began:.0f} s)", "\n".join(lines).splitlines())
    return status


def run_checks(options: argparse.Namespace, installation: Installation, scratch: Path, log: Log) -> list[str]:
    chosen = [each for each in CHECKS if each.name in options.only]
    alone = [each for each in chosen if each.runs_alone]
    seconds = 60 * options.minutes - _SECONDS_TO_STOP
    template = Runner(installation, options.device, log.folder, scratch, log.began + seconds)

    def run(check: Check, deadline: float) -> str:
        own = replace(template, logs=log.folder / check.name, scratch=scratch / check.name)
        own.deadline, own.env = min(deadline, time.monotonic() + check.share * seconds), check.env
        return run_check(check, own, log)

    shared_deadline = template.deadline - (_SHARE_ALONE * seconds if alone else 0)
    with ThreadPoolExecutor(options.jobs) as pool:
        statuses = list(
            pool.map(lambda each: run(each, shared_deadline), [c for c in chosen if c not in alone])
        )
    return statuses + [run(each, template.deadline) for each in alone]


def main(argv: list[str] | None = None) -> int:
    options = parse_options(argv)
    try:
        log = Log(options.out)
    except OSError as error:
        print(f"cannot write the logs: {error}", file=sys.stderr)
        return 2
    with tempfile.TemporaryDirectory(prefix="lockstep-checks-") as scratch:
        if options.wheels:
            installation, notes = install(options.wheels, Path(scratch), log.folder / "install.log")
            log.write(f"{'pass' if installation else 'FAILED'}: install", notes)
            if installation is None:
                return 1
        else:
            program = Path(os.environ.get("LOCKSTEP_BIN", "build/bin/lockstep")).resolve()
            installation = Installation(program, Path(sys.executable))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: STOP.set())
        counts = Counter(run_checks(options, installation, Path(scratch), log))
    log.write(", ".join(f"{count} {status}" for status, count in counts.items()) + f"; see {log.file}", [])
    return 0 if "pass" in counts and set(counts) <= {"pass", "skipped"} else 1
