"""Turns the command that the user typed into the command of one rank."""

import math
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..worker.failure import UsageError

_PYTHON = re.compile(r"python[0-9.]*")
_TORCHRUN_MODULES = ("torch.distributed.run", "torch.distributed.launch")
# torchrun's other options take a value.
_SWITCHES = (
    "-m",
    "--module",
    "--no-python",
    "--run-path",
    "--standalone",
    "--use-env",
    "--virtual-local-rank",
)
_OTHER_LAUNCHERS = ("accelerate", "deepspeed", "mpirun", "mpiexec", "srun")
# The flags with which a script is told its ranks, by placeholder.
_DEGREES = {
    "ulysses": "ulysses",
    "ring": "ring",
    "sp": "sp|cp|(sequence|context)-parallel",
    "tp": "tp|tensor-(model-)?parallel",
    "pp": "pp|pipeline-(model-)?parallel",
    "ep": "ep|expert-parallel",
    "dp": "dp|data-parallel",
    "ranks": "world|nprocs?|n-?gpus|num-gpus",
}


@dataclass(frozen=True)
class Setting:
    """A value on the command line, as in `--seed 1`, `--seed=1` or `seed=1`."""

    name: str
    value: str
    index: int
    # What its word has before the value.
    prefix: str


@dataclass
class Invocation:
    words: list[str]
    interpreter: str
    # None unless the user named torchrun.
    ranks: int | None = None
    # By the index of a word: the text that it keeps, and the placeholder after that.
    placeholders: dict[int, tuple[str, str]] = field(default_factory=dict)
    layout: dict[str, int] = field(default_factory=dict)

    def settings(self) -> Iterator[Setting]:
        for index, word in enumerate(self.words):
            name, equals, value = word.partition("=")
            if equals:
                yield Setting(plain_name(name), value, index, name + equals)
            elif word.startswith("--") and index + 1 < len(self.words):
                yield Setting(plain_name(word), self.words[index + 1], index + 1, "")


def plain_name(flag: str) -> str:
    return flag.lstrip("-").replace("_", "-")


def degree_named(name: str) -> str | None:
    patterns = ((axis, f"({names})(-(size|degree))?") for axis, names in _DEGREES.items())
    return next((axis for axis, pattern in patterns if re.fullmatch(pattern, name)), None)


def read_invocation(typed: list[str]) -> Invocation:
    program = Path(typed[0]).name
    if program in _OTHER_LAUNCHERS:
        raise UsageError(f"lockstep starts the ranks itself; in place of {program}, write torchrun or python")
    if program == "torchrun":
        found = shutil.which(typed[0])
        beside = found and shutil.which("python", path=Path(found).parent)
        invocation = _without_torchrun(typed[1:], _interpreter(beside if "/" in typed[0] else "python"))
    elif not _PYTHON.fullmatch(program):
        invocation = Invocation(typed, _interpreter("python"))
    elif typed[1:2] == ["-m"] and typed[2:3] and typed[2] in _TORCHRUN_MODULES:
        invocation = _without_torchrun(typed[3:], _interpreter(typed[0]))
    else:
        invocation = Invocation(["python", *typed[1:]], _interpreter(typed[0]))
    if invocation.ranks is not None:
        _read_degrees(invocation, invocation.ranks)
    return invocation


def _interpreter(typed: str | None) -> str:
    """A bare `python` is the shell's, unless that lacks torch or the user chose one for lockstep."""
    found = shutil.which(typed or "python")
    if typed in (None, "python", "python3"):
        check = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
        if (
            found is None
            or os.environ.get("LOCKSTEP_PYTHON")
            or subprocess.run([found, "-c", check], capture_output=True, check=False).returncode != 0
        ):
            return sys.executable
    if found is None:
        raise UsageError(f"cannot start '{typed}': there is no such program")
    return str(Path(found).absolute())


def _without_torchrun(words: list[str], interpreter: str) -> Invocation:
    options: dict[str, str] = {}
    while words and words[0].startswith("-"):
        name, equals, value = words.pop(0).partition("=")
        name = name.replace("_", "-")
        options[name] = value if equals or name in _SWITCHES or not words else words.pop(0)
    if not words:
        raise UsageError("the torchrun command names no script")
    is_module = "-m" in options or "--module" in options
    start = [] if "--no-python" in options else ["python", "-m"] if is_module else ["python"]
    # A count may also be a word such as `gpu`, or a range.
    counts = (options.get(name, "") for name in ("--nproc-per-node", "--nproc", "--nnodes"))
    ranks = math.prod(int(each) for each in counts if each.isdecimal())
    return Invocation([*start, *words], interpreter, max(ranks, 2))


def _read_degrees(invocation: Invocation, ranks: int) -> None:
    """With `--sp 4` as it was typed, the script could not run on one rank."""
    given = [
        (axis, each)
        for each in invocation.settings()
        if (axis := degree_named(each.name)) and each.value.isdecimal() and int(each.value) > 1
    ]
    layout = {axis: int(each.value) for axis, each in given if axis != "ranks"}
    # Two flags may describe the same ranks, as for experts on the tensor-parallel ones.
    invocation.layout = layout if math.prod(layout.values()) == ranks else {}
    for axis, each in given:
        if axis in invocation.layout or int(each.value) == ranks:
            invocation.placeholders[each.index] = (
                each.prefix,
                axis if axis in invocation.layout else "ranks",
            )
            invocation.words[each.index] = each.prefix + "1"
