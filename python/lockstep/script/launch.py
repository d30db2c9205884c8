"""Starts a case's `command` as torchrun would start one rank. This module does not import torch."""

import json
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from ..worker.channel import Json
from ..worker.network import choose_gloo_interface
from ..worker.rank_variables import rank_variables

# Holds the path of the request, which runner/engine/pyworker/script_subject.cpp writes.
REQUEST_VARIABLE = "LOCKSTEP_SCRIPT_REQUEST"
# These describe lockstep's own ranks. Accelerate, DeepSpeed and Lightning may prefer them to torchrun's.
_LAUNCHER_PREFIXES = ("OMPI_COMM_WORLD_", "OMPI_UNIVERSE_", "PMI_", "PMIX_", "MPI_LOCAL")
_SLURM_RANK = ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_NTASKS", "SLURM_NPROCS")
_STARTUP_FOLDER = Path(__file__).parents[1] / "startup"


def error_file(request: Json) -> Path:
    """The rank reads this if the command fails."""
    return Path(request["folder"], "error.json")


def launch(request_file: Path) -> NoReturn:
    request = json.loads(request_file.read_bytes())
    _set_rank_variables(request)
    os.environ[REQUEST_VARIABLE] = str(request_file)
    os.environ["PYTHONPATH"] = _joined(str(_STARTUP_FOLDER), os.environ.get("PYTHONPATH"))
    # Also for the `python` in a shell script, and for the commands that a package has installed.
    os.environ["PATH"] = _joined(str(Path(sys.executable).parent), os.environ.get("PATH"))
    # Python ignores these signals, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program, *arguments = request["command"]
    program = sys.executable if program in ("python", "python3") else program
    try:
        os.chdir(request["working_folder"])
        os.execvp(program, [program, *arguments])
    except OSError as error:
        reason = f"cannot start '{program}' in {request['working_folder']}: {error.strerror}"
        error_file(request).write_text(json.dumps({"reason": reason}))
        sys.exit(127)


def _set_rank_variables(request: Json) -> None:
    for name in [each for each in os.environ if each.startswith(_LAUNCHER_PREFIXES) or each in _SLURM_RANK]:
        del os.environ[name]
    group, (kind, _, gpu) = request["group"], request["device"].partition(":")
    os.environ.update(rank_variables(group, int(gpu) if gpu else None))
    os.environ.update(
        ROLE_NAME="default",
        ROLE_RANK=os.environ["RANK"],
        ROLE_WORLD_SIZE=os.environ["WORLD_SIZE"],
        TORCHELASTIC_RUN_ID=Path(request["folder"]).name if len(group["hosts"]) == 1 else str(group["port"]),
        TORCHELASTIC_RESTART_COUNT="0",
        TORCHELASTIC_MAX_RESTARTS="0",
        TORCHELASTIC_USE_AGENT_STORE="False",
        OMP_NUM_THREADS=str(request["numerics"]["threads"]),
        PYTHONUNBUFFERED="1",
    )
    os.environ.setdefault("PYTHONHASHSEED", "0")
    if kind == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    choose_gloo_interface(group["hosts"], group["rank"])


def _joined(*folders: str | None) -> str:
    return os.pathsep.join(filter(None, folders))
