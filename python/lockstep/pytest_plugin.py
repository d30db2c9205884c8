"""The options of `pytest --lockstep`. Every start of pytest loads this file, so the rest is in api/."""

from __future__ import annotations

import pytest

# The flags of `lockstep run` that take one value, and that value's name.
_FLAGS = {
    "stress": "N",
    "ranks": "N",
    "device": "auto|cpu|cuda",
    "launcher": "mpirun|srun",
    "out": "DIR",
    "time-limit": "TIME",
    "max-bytes": "SIZE",
    "scratch": "DIR",
    "baseline": "RUN",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("lockstep", "lockstep; each --lockstep-FLAG is --FLAG of `lockstep run`")
    group.addoption(
        "--lockstep", action="store_true", help="Collect each combination of YAML cases as a test"
    )
    group.addoption("--lockstep-set", action="append", metavar="KEY=YAML", help="May be repeated")
    group.addoption("--lockstep-skip-wide", action="store_true")
    for flag, value in _FLAGS.items():
        group.addoption(f"--lockstep-{flag}", metavar=value)


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("lockstep"):
        from .api.pytest_cases import Cases

        names = [flag.replace("-", "_") for flag in ("set", "skip-wide", *_FLAGS)]
        options = {name: config.getoption(f"lockstep_{name}") for name in names}
        config.pluginmanager.register(Cases(config, options), "lockstep-cases")
