"""The commands `lockstep` and `lockstep-rank` of a wheel. Each replaces itself with the program of its name.

pip may put MPI and torch anywhere, so only Python can find them. runner/base/os/installation.h lists the
variables that tell the programs.
"""

import importlib.util
import os
import re
import signal
import sys
from pathlib import Path
from typing import NoReturn

_ROOT = Path(__file__).parent


def lockstep() -> NoReturn:
    mpirun, folders = _find_mpi()
    os.environ["LOCKSTEP_WHEEL_RANK"] = str(_scripts_folder() / "lockstep-rank")
    os.environ["LOCKSTEP_WHEEL_MPIRUN"] = mpirun
    os.environ["LOCKSTEP_WHEEL_LD_LIBRARY_PATH"] = os.environ.get("LD_LIBRARY_PATH", "")
    os.environ["LOCKSTEP_WHEEL_MPIRUN_LD_LIBRARY_PATH"] = _library_path(folders)
    _run("lockstep")


def rank() -> NoReturn:
    torch = _find_torch()
    os.environ["LOCKSTEP_WHEEL_TORCH_PROBLEM"] = _torch_problem(torch)
    os.environ.setdefault("LOCKSTEP_WHEEL_LD_LIBRARY_PATH", os.environ.get("LD_LIBRARY_PATH", ""))
    folders = _find_mpi()[1]
    if torch:
        # conda's torch has only links here, and what those libraries need is beside their targets.
        folders = [torch / "lib", *folders, (torch / "lib/libc10.so").resolve().parent]
    os.environ["LD_LIBRARY_PATH"] = _library_path(folders)
    _run("lockstep-rank")


def _library_path(folders: list[Path]) -> str:
    """Puts `folders` before the user's, where another PMIx or LibTorch would otherwise be found first."""
    return ":".join(filter(None, [*map(str, folders), os.environ["LOCKSTEP_WHEEL_LD_LIBRARY_PATH"]]))


def _run(program: str) -> NoReturn:
    if not os.environ.get("LOCKSTEP_PYTHON"):
        os.environ["LOCKSTEP_PYTHON"] = sys.executable
    # Python ignores these signals, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(_ROOT / "bin" / program, sys.argv)


def _scripts_folder() -> Path:
    return Path(sys.argv[0]).resolve().parent


def _built_with() -> list[str]:
    """Returns the torch release, and the mpirun if the wheel was built for one machine."""
    return (_ROOT / "built-with.txt").read_text().splitlines()


def _find_mpi() -> tuple[str, list[Path]]:
    """Returns mpirun or "", and the folders of its libraries if the loader must be told.

    An Open MPI in the Python environment comes before the one on PATH.
    """
    if built_for := _built_with()[1]:
        return built_for, []
    packages = [each for each in map(Path, sys.path) if each.name.endswith("-packages")]
    prefixes = [_scripts_folder().parent, *(each.parent.parent.parent for each in packages)]
    on_path = [Path(folder, "mpirun").absolute() for folder in os.get_exec_path()]
    system = next((each for each in on_path if each.is_file()), None)
    for mpirun in [*(prefix / "bin/mpirun" for prefix in prefixes), *filter(None, [system])]:
        for folder in (mpirun.resolve().parents[1] / name for name in ("lib", "lib64")):
            if mpirun.is_file() and (folder / "libmpi.so.40").exists():
                return str(mpirun), [folder, folder / "openmpi"]
    return str(system or ""), []


def _find_torch() -> Path | None:
    spec = importlib.util.find_spec("torch")
    return Path(spec.origin).parent if spec and spec.origin else None


def _torch_problem(torch: Path | None) -> str:
    """LibTorch's C++ interface changes with every release, but not between its CPU and CUDA builds."""
    wanted = _built_with()[0]
    version = torch and re.search(r"""__version__ *= *['"]([^+'"]+)""", (torch / "version.py").read_text())
    if version and version[1] == wanted:
        return ""
    found = f"torch {version[1]}" if version else "no torch"
    return (
        f"this lockstep's built-in families need torch {wanted}, and {sys.executable} has {found}. "
        f"Install torch=={wanted}, or build lockstep for yours with `./dev wheel --torch VERSION`. "
        "Python models run with any torch from 2.4 on"
    )
