"""Finds and calls the `lockstep` program."""

import ctypes
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

_PR_SET_PDEATHSIG = 1


class LockstepError(Exception):
    """Bad input, or a failure of lockstep itself. A divergence is a result and raises nothing."""


def program_path() -> Path:
    """Where the program of this copy of the package is. One on PATH may be another version."""
    if chosen := os.environ.get("LOCKSTEP_BIN"):
        return Path(chosen).absolute()
    packages = Path(__file__).parents[2]
    if packages.name == "python" and (packages.parent / "dev").is_file():
        root = Path(os.environ.get("LOCKSTEP_BUILD") or packages.parent / "build")
    elif packages.match("lib*/python*/*-packages") or packages.match("share/lockstep/python"):
        root = packages.parents[2]
    else:
        root = packages  # As after `pip install --target`.
    return root.absolute() / "bin/lockstep"


def _find_program() -> Path:
    program = program_path()
    if not (program.is_file() and os.access(program, os.X_OK)):
        raise LockstepError(
            f"the lockstep program is not at {program}; build it, or set LOCKSTEP_BIN to its path"
        )
    return program


def flags(options: Mapping[str, object]) -> list[str]:
    """Turns {"skip_wide": True, "tag": ["a", "b"], "ranks": None} into --skip-wide --tag a --tag b."""
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            for each in value if isinstance(value, list) else [value]:
                words += [flag, str(each)]
    return words


def query(*arguments: str | Path) -> bytes:
    """Returns the output of a command that starts no ranks."""
    command = [_find_program(), *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode != 0:
        raise _failure(done.returncode, done.stderr.decode(errors="replace"))
    return done.stdout


def sweep(
    arguments: list[str], standard_input: str, progress: Callable[[str], object] | None, cwd: Path | None
) -> bytes:
    """Calls `lockstep run`, and returns the run.json that it prints. Its ranks end with this call."""
    messages = []
    prctl = ctypes.CDLL(None).prctl
    with tempfile.NamedTemporaryFile() as given, tempfile.TemporaryFile() as printed:
        given.write(standard_input.encode(errors="surrogatepass"))
        given.seek(0)
        with subprocess.Popen(
            [_find_program(), "run", "--json", *arguments],
            cwd=cwd,
            stdin=given,
            stdout=printed,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            # Stops the run if Python is killed.
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM)),
        ) as process:
            assert process.stderr is not None
            try:
                for line in process.stderr:
                    messages.append(line)
                    if progress:
                        progress(line.rstrip("\n"))
            except BaseException:
                process.terminate()
                process.communicate()
                raise
        printed.seek(0)
        record = printed.read()
    if process.returncode not in (0, 1, 3) or not record.endswith(b"\n}\n"):
        raise _failure(process.returncode, "".join(messages))
    return record


def _failure(code: int, messages: str) -> LockstepError:
    if code < 0:
        messages += f"lockstep was killed by signal {-code}"
    return LockstepError(messages.rstrip() or f"lockstep exited with code {code} and no result")
