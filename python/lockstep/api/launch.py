"""`lockstep.run`."""

import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from .case_text import to_yaml
from .program import LockstepError, flags, sweep
from .results import Run, run_from

_Path = str | os.PathLike[str]


def run(
    case: _Path | Iterable[_Path] | Mapping[str, Any],
    *,
    only: str | Iterable[str] | None = None,
    tags: str | Iterable[str] | None = None,
    set: Mapping[str, Any] | None = None,
    stress: int | None = None,
    ranks: int | None = None,
    skip_wide: bool = False,
    device: Literal["auto", "cpu", "cuda"] | None = None,
    launcher: Literal["mpirun", "srun"] | None = None,
    out: _Path | None = None,
    resume: bool = False,
    time_limit: float | str | None = None,
    max_bytes: int | str | None = None,
    scratch: _Path | None = None,
    cache: _Path | None = None,
    cache_size: int | str | None = None,
    recompute_reference: bool = False,
    baseline: _Path | None = None,
    progress: Callable[[str], object] | None = None,
) -> Run:
    """Runs a case file, a folder of cases, several of those, or a case that is given as a dict.

    The options are the flags of `lockstep run`. `set` maps dotted keys to Python values, and `progress` is
    called with each line of progress. Raises LockstepError for bad input. A divergence raises nothing: it
    makes the result false.
    """
    if not isinstance(set, Mapping | None):
        raise LockstepError('set takes a dict of dotted keys, such as {"matrix.seed": [1, 2]}')
    options = {
        "only": [] if only is None else _listed(only),
        "tag": [] if tags is None else _listed(tags),
        "set": [f"{key}={to_yaml(value, f'set[{key!r}]')}" for key, value in (set or {}).items()],
        "stress": stress,
        "ranks": ranks,
        "skip_wide": skip_wide,
        "device": device,
        "launcher": launcher,
        "out": out,
        "resume": resume,
        "time_limit": time_limit,
        "max_bytes": max_bytes,
        "scratch": scratch,
        "cache": cache,
        "cache_size": cache_size,
        "recompute_reference": recompute_reference,
        "baseline": baseline,
    }
    if isinstance(case, Mapping):
        # With each key on a line of its own, an error message quotes only the key at fault.
        return launch(["-"], options, to_yaml(case, "case", gap="\n"), progress)
    paths = _listed(case)
    if not all(isinstance(each, str | os.PathLike) and each != "" for each in paths):
        raise LockstepError(f"a case is a path, a list of paths or a dict, not {case!r}")
    return launch([str(Path(each).absolute()) for each in paths], options, "", progress)


def launch(
    cases: list[str],
    options: Mapping[str, Any],
    standard_input: str,
    progress: Callable[[str], object] | None,
    cwd: Path | None = None,
) -> Run:
    """`options` are the flags of `lockstep run`, by name."""
    out = options.get("out")
    if out is None:
        if options.get("resume"):
            raise LockstepError("resume needs out, the folder of the run to finish")
        # One process may start several runs in a second.
        out = Path("results", f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}")
    folder = (cwd or Path.cwd()) / out
    record = sweep([*cases, *flags({**options, "out": os.fspath(out)})], standard_input, progress, cwd)
    return run_from(json.loads(record), folder)


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
