"""A run of Python models that Ctrl-C has stopped: what it leaves behind, and when it may be resumed."""

import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
from conftest import Result, write_case
from live_run import LiveRun

Lockstep = Callable[..., Result]

FILES = {
    "library/nets/__init__.py": "import sys\nfrom pathlib import Path\n\n"
    "sys.path.append(str(Path(__file__).parents[2] / 'checkout'))\n",
    "library/nets/model.py": """
import contextlib, importlib, sys, tempfile
from pathlib import Path
import torch
import editable, slow

with contextlib.suppress(ImportError):
    import optional_kernel

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "generated.py").write_text("")
    sys.path.append(folder)
    import generated

class Net(torch.nn.Module):
    def forward(self, x):
        return x * importlib.import_module("nets.late").SCALE
""",
    "library/nets/late.py": "SCALE = 2\n",
    "library/nets/unused.py": "",
    "checkout/editable.py": "",
    "patch/helper.py": "",
    "checkout/install.pth": "",
    "patches.py": "import importlib\n\ndef use_helper(model):\n    importlib.import_module('helper')\n",
    # It stands for a slow import during which OpenMP has registered the worker and a child of it.
    "library/slow.py": """
import os, subprocess, time
from pathlib import Path

hold = Path(os.environ.get("HOLD", ""))
if hold.is_file():
    child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    marks = [f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}" for pid in (os.getpid(), child.pid)]
    for mark in marks:
        Path(mark).touch()
    hold.write_text(" ".join(marks))
    time.sleep(900)
""",
}


def mark_of(pid: int) -> Path:
    return Path(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}")


@dataclass(frozen=True)
class Stopped:
    folder: Path
    own_marks: list[Path]
    foreign_mark: Path


@pytest.fixture(scope="module")
def stopped(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Stopped]:
    """One combination has passed, and the other was importing the model."""
    folder = tmp_path_factory.mktemp("resume")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    hold = folder / "hold"
    helped = {"python": "patches.py:use_helper", "env": {"PYTHONPATH": "library:patch"}}
    patches = {"helped": helped, "slow": {"env": {"HOLD": str(hold)}}}
    case = {
        "model": {"python": "nets.model:Net"},
        "inputs": {"x": {"shape": ["batch", 4]}},
        "patches": {name: patch | {"unverifiable": True} for name, patch in patches.items()},
        "matrix": {"patch": list(patches)},
    }
    hold.touch()
    under = ["env", f"PYTHONPATH={folder}/library"]
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        mark_of(bystander.pid).touch()
        with LiveRun(write_case(folder, case), folder / "run", under=under) as live:
            live.wait_for(hold.read_text)
            live.process.send_signal(signal.SIGINT)
            assert list(live.finish().statuses.values()) == ["pass", "not_run"]
        own_marks = [Path(mark) for mark in hold.read_text().split()]
        hold.unlink()
        yield Stopped(folder, own_marks, mark_of(bystander.pid))
        mark_of(bystander.pid).unlink()


def resume(lockstep: Lockstep, folder: Path, **env: str) -> Result:
    env = {"PYTHONPATH": f"{folder}/library"} | env
    return lockstep("run", folder / "case.yaml", "--out", folder / "run", "--resume", env=env)


def test_ctrl_c_removes_the_openmp_marks_of_its_own_processes_only(stopped: Stopped) -> None:
    assert [mark.exists() for mark in stopped.own_marks] == [False, False]
    assert stopped.foreign_mark.exists()


@pytest.mark.parametrize(
    "name",
    [
        "library/nets/model.py",
        "library/nets/late.py",
        "checkout/editable.py",
        "patch/helper.py",
        "checkout/install.pth",
        # These are new: one hides a module that was imported, and one is an import that had failed.
        "library/editable.py",
        "library/optional_kernel/__init__.py",
    ],
)
def test_it_is_not_resumed_once_an_import_would_differ(
    lockstep: Lockstep, stopped: Stopped, name: str
) -> None:
    file = stopped.folder / name
    file.parent.mkdir(exist_ok=True)
    file.write_text("SCALE = 3\n")
    result = resume(lockstep, stopped.folder)
    if name in FILES:
        file.write_text(FILES[name])
    else:
        file.unlink()
    assert result.code == 2
    assert result.stderr.endswith(f"has changed since it began: {file}\n")


def test_it_is_not_resumed_in_another_environment(lockstep: Lockstep, stopped: Stopped) -> None:
    other_path = resume(lockstep, stopped.folder, PYTHONPATH=f"{stopped.folder}/other")
    assert (other_path.code, other_path.stderr.rpartition(": ")[2]) == (2, "PYTHONPATH\n")
    other_python = resume(lockstep, stopped.folder, LOCKSTEP_PYTHON="/other/bin/python")
    assert (other_python.code, other_python.stderr.rpartition(": ")[2]) == (2, "the Python interpreter\n")


def test_it_is_resumed_if_only_dates_and_unused_files_have_changed(
    lockstep: Lockstep, stopped: Stopped
) -> None:
    (stopped.folder / "library/nets/unused.py").write_text("SCALE = 3\n")
    (stopped.folder / "library/nets/model.py").touch()
    result = resume(lockstep, stopped.folder)
    assert result.code == 0, result.output
