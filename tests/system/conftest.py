"""Fixtures that drive the real `lockstep` binary: `$LOCKSTEP_BIN`, or else `build/bin/lockstep`."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("LOCKSTEP_BIN", ROOT / "build/bin/lockstep")).resolve()
# Generous: it only makes a hang fail its test instead of blocking the suite.
TIMEOUT_SECONDS = 900


@dataclass(frozen=True)
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def output(self) -> str:
        return self.stdout + self.stderr


@dataclass(frozen=True)
class Run(Result):
    """A finished `lockstep run`."""

    case_file: Path
    folder: Path

    @property
    def report(self) -> dict[str, Any]:
        """The parsed run.json."""
        assert (self.folder / "run.json").exists(), self.output
        return json.loads((self.folder / "run.json").read_text())

    @property
    def combinations(self) -> list[dict[str, Any]]:
        return self.report["combinations"]

    @property
    def statuses(self) -> dict[str, str]:
        return {each["id"]: each["status"] for each in self.combinations}

    def select(self, **fields: Any) -> list[dict[str, Any]]:
        """The combinations with these fields, as in `select(dtype="float32", layout={"tp": 2})`."""
        found = [each for each in self.combinations if all(each[key] == fields[key] for key in fields)]
        assert found, f"no combination has {fields}"
        return found

    def one(self, **fields: Any) -> dict[str, Any]:
        (found,) = self.select(**fields)
        return found


def environment(changes: Mapping[str, str | None] | None = None) -> dict[str, str]:
    """This process's environment with `changes`, where None unsets a variable."""
    merged = {"LOCKSTEP_PYTHON": sys.executable, **os.environ, **(changes or {})}
    return {name: value for name, value in merged.items() if value is not None}


def example_case(name: str = "qwen-image", **replaced: Any) -> dict[str, Any]:
    """A file of cases/ as a dict, with the given top-level keys replaced."""
    return {**yaml.safe_load((ROOT / "cases" / f"{name}.yaml").read_text()), **replaced}


def write_case(folder: Path, case: Mapping[str, Any] | str, name: str = "case") -> Path:
    file = folder / f"{name}.yaml"
    file.write_text(case if isinstance(case, str) else yaml.safe_dump(dict(case), sort_keys=False))
    return file


@pytest.fixture(scope="session")
def lockstep() -> Callable[..., Result]:
    """`lockstep("plan", file, "--json")` runs the command to its end."""
    assert BINARY.exists(), f"{BINARY} is missing: run ./dev build, or set LOCKSTEP_BIN"

    def call(*arguments: object, cwd: Path = ROOT, env: Mapping[str, str | None] | None = None) -> Result:
        done = subprocess.run(
            [BINARY, *map(str, arguments)],
            cwd=cwd,
            env=environment(env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
        return Result(done.returncode, done.stdout, done.stderr)

    return call


@pytest.fixture(scope="session")
def run_case(lockstep: Callable[..., Result], tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Run]:
    """`run_case(case, "--ranks", 2)` runs a case (a dict, YAML text or a file) into a new folder."""

    def call(
        case: Mapping[str, Any] | str | Path,
        *flags: object,
        name: str = "case",
        env: Mapping[str, str | None] | None = None,
    ) -> Run:
        scratch = tmp_path_factory.mktemp(name)
        file = case if isinstance(case, Path) else write_case(scratch, case, name)
        result = lockstep("run", file, "--out", scratch / "run", *flags, env=env)
        return Run(result.code, result.stdout, result.stderr, file, scratch / "run")

    return call
