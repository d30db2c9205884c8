"""Writes a case that runs the whole script. `seen` is the report of observer.py."""

import os
import re
from pathlib import Path

from ..worker.channel import Json
from .invocation import Invocation, degree_named, plain_name
from .text import comment, entries, literal, search_path

_SEED = "(random-|manual-|global-|base-)?seed"
_DTYPE = "(torch-|model-)?dtype|precision"
_DTYPES = ("float32", "bfloat16", "float16")
# As in runner/spec/cases/command.cpp.
_PLACEHOLDER = re.compile(r"\{[A-Za-z][A-Za-z0-9_]*\}")
# One rank often skips the sharding, so only the script's text can show what kind it is.
_AXIS_BY_TEXT = {
    "tp": "parallelize_module|tp_plan|TensorParallelConfig",
    "sp": "ContextParallelConfig|context_parallel",
    "fsdp": "fully_shard|FullyShardedDataParallel",
    "dp": "DistributedDataParallel|DistributedSampler|Accelerator",
}


class _Words:
    """The words of the command, in which placeholders replace the values of flags."""

    def __init__(self, invocation: Invocation, seen: Json) -> None:
        self._invocation = invocation
        self._words = [_escaped(word) for word in invocation.words]
        self._added: list[str] = []
        for index, (prefix, name) in invocation.placeholders.items():
            self._words[index] = f"{_escaped(prefix)}{{{name}}}"
        # Flags can be added only where the command's last words are the script's own arguments.
        self._start = len(invocation.words) - len(seen["arguments"])
        is_direct = invocation.words[0] == "python" or Path(invocation.words[0]).suffix == ".py"
        self._takes_flags = is_direct and invocation.words[self._start :] == seen["arguments"]
        self.flags: list[Json] = seen["flags"]

    def flag(self, pattern: str) -> Json:
        """Returns the `value` of such a flag and its `choices`, or nothing if it cannot be set."""
        known = next((each for each in self.flags if re.fullmatch(pattern, plain_name(each["name"]))), {})
        typed = [each for each in self._invocation.settings() if re.fullmatch(pattern, each.name)]
        if typed:
            return known | {"value": typed[-1].value, "typed": typed[-1]}
        return known if self._takes_flags else {}

    def sweep(self, flag: Json, placeholder: str) -> None:
        if typed := flag.get("typed"):
            self._words[typed.index] = f"{_escaped(typed.prefix)}{{{placeholder}}}"
        else:
            self._added += [_escaped(flag["name"]), f"{{{placeholder}}}"]

    def all(self) -> list[str]:
        # Before the script's own words, which may end with a subcommand and its arguments.
        return [
            literal(each) for each in (*self._words[: self._start], *self._added, *self._words[self._start :])
        ]


def command_case(invocation: Invocation, seen: Json) -> tuple[list[str], list[str]]:
    """Returns the lines of `model`, and those after it."""
    words = _Words(invocation, seen)
    matrix: Json = {}
    after: list[str] = []
    if (seed := words.flag(_SEED)) and re.fullmatch("[0-9]{1,18}|None", seed["value"]):
        words.sweep(seed, "seed")
        matrix["seed"] = [0 if seed["value"] == "None" else int(seed["value"])]

    matrix["dtype"] = [seen["dtype"]]
    dtype = words.flag(_DTYPE)
    choices = dtype.get("choices") or _DTYPES
    if dtype.get("value") in _DTYPES and "float32" in choices:
        words.sweep(dtype, "dtype")
        halves = [each for each in (dtype["value"], *_DTYPES) if each != "float32" and each in choices]
        matrix["dtype"] = ["float32", *halves[:1]]
        is_open = not dtype.get("choices") and re.search(r"getattr\(\s*torch\b|float64", seen["source"])
        if "float64" not in choices and not is_open:
            after += comment("The oracle would need the script to take the dtype float64.")
            after += ["check: {noise: jitter}"]
    if seen["trains"]:
        after += ["backward: true  # gradients are read before the first optimiser step"]

    notes: list[str] = []
    if invocation.ranks or seen["is_distributed"]:
        matrix["layout"] = [invocation.layout or {_axis(invocation, words, seen): invocation.ranks or 2}]
        notes = comment(
            "Each axis but dp must communicate inside the model. Rename one that does not fit.", 2
        )
    elif seen["has_fused_attention"]:
        matrix["patch"] = ["none", "math_attention"]
    else:
        notes = comment(
            "The script runs on one rank, so it is only compared with itself. To compare two of its modes, "
            "add `patches: {fast: {args: [--fast]}}` to the case and `patch: [none, fast]` here.",
            2,
        )
    imported = [Path(each).absolute() for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    model = {"command": words.all(), "folder": literal(Path.cwd()), **search_path(imported)}
    after += comment("Each combination of these is compared, module by module, with the script on one rank.")
    return entries(model), [*after, "matrix:", *entries(matrix), *notes]


def _axis(invocation: Invocation, words: _Words, seen: Json) -> str:
    """Also tells the script its ranks, if it has a flag for that."""
    # A torchrun command is complete as it was typed.
    for each in () if invocation.ranks else words.flags:
        axis, flag = degree_named(plain_name(each["name"])), words.flag(re.escape(plain_name(each["name"])))
        if axis and flag.get("value") == "1":
            words.sweep(flag, axis)
            if axis != "ranks":
                return axis
    return next((axis for axis, text in _AXIS_BY_TEXT.items() if re.search(text, seen["source"])), "sp")


def _escaped(word: str) -> str:
    return _PLACEHOLDER.sub(r"{\g<0>}", word)
