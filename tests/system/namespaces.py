"""Linux namespaces in which a test can fill a disk or run Slurm without affecting the machine."""

import os
import subprocess
from pathlib import Path

import pytest
from conftest import environment


def require(*check: object) -> None:
    """Skips the test, showing the command's output, if the command fails. In CI the test fails instead."""
    done = subprocess.run(list(map(str, check)), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(done.stderr.strip())


class Namespaces:
    """Namespaces that `command` creates and runs its arguments in.

    They end with this process at the latest.
    """

    def __init__(self, *command: object, env: dict[str, str] | None = None):
        self._process = subprocess.Popen(
            [*map(str, command), "sh", "-c", "echo ready && exec cat"],
            env=environment(env),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self._process.stdout.readline() == "ready\n"
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def seen(self, path: Path | str) -> Path:
        """Translates a path inside the namespaces to one that this process can open."""
        return Path(f"/proc/{self.pid}/root{path}")
