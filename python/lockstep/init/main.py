"""Starts the script and writes its case. runner/host/cli/init.cpp becomes this process."""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from ..script.launch import error_file
from ..worker.channel import Json
from ..worker.failure import UsageError
from .command_case import command_case
from .invocation import Invocation, read_invocation
from .text import comment, entries, literal

_BAD_INPUT = 2


def main(out: str, model: str, kind: str, *typed: str) -> int:
    """`out` and `model` may be empty. `kind` is "command" or "auto"."""
    try:
        # Before the script runs, which may take long.
        _check_arguments(out, typed)
        with tempfile.TemporaryDirectory(prefix="lockstep-init-") as folder:
            _init(Path(out) if out else None, model, kind == "command", list(typed), Path(folder))
    except (UsageError, OSError) as error:
        print(f"lockstep: error: {error}", file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def _check_arguments(out: str, typed: tuple[str, ...]) -> None:
    if not Path(out).parent.is_dir():
        raise UsageError(f"there is no folder {Path(out).parent}")
    for text in (str(Path(out).absolute()), *typed):
        if os.fsencode(text).decode(errors="ignore").encode() != os.fsencode(text):
            raise UsageError(f"a case cannot hold {text!a}, which is not UTF-8")


def _init(out: Path | None, model: str, as_command: bool, typed: list[str], folder: Path) -> None:
    invocation = read_invocation(typed)
    reason = "--command was given" if as_command else "it runs under torchrun" if invocation.ranks else ""
    tensor_file = _free_name((out or Path("case")).absolute())
    seen = _observe(invocation, {"model": model, "reason": reason, "tensor_file": str(tensor_file)}, folder)

    lines = comment("Check this case with `lockstep plan FILE`, and run it with `lockstep run FILE`.")
    if seen["reason"]:
        lines += comment(f"It runs the whole script, because {seen['reason']}.")
        if not seen["is_seeded"]:
            lines += comment("The script draws random numbers without a seed. Add torch.manual_seed to it.")
        model_lines, rest = command_case(invocation, seen)
    else:
        model_lines, rest = seen["lines"]
        if seen["others"]:
            lines += comment(
                f"The script also called {', '.join(seen['others'])}; --model CLASS chooses one."
            )
    if seen["prefix"] != sys.prefix:
        model_lines += entries({"interpreter": literal(seen["interpreter"])})
    text = "\n".join([*lines, "model:", *model_lines, *rest, ""]).encode()

    if not seen["reason"] and (folder / "tensors").exists():
        with (folder / "tensors").open("rb") as source, tensor_file.open("xb") as copy:
            shutil.copyfileobj(source, copy)
        print(f"lockstep: the case reads its inputs from {tensor_file}", file=sys.stderr)
    with out.open("xb") if out else sys.stdout.buffer as file:
        file.write(text)


def _free_name(case: Path) -> Path:
    numbers = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (case.with_name(f"{case.stem}-inputs{number}.safetensors") for number in numbers)
    return next(each for each in names if not os.path.lexists(each))


def _observe(invocation: Invocation, request: Json, folder: Path) -> Json:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    request |= {
        "module": "..init.observer",
        "command": invocation.words,
        "folder": str(folder),
        "working_folder": str(Path.cwd()),
        "group": {"rank": 0, "hosts": ["localhost"], "address": "127.0.0.1", "port": port},
        "device": "auto",
        "numerics": {"threads": os.environ.get("OMP_NUM_THREADS", len(os.sched_getaffinity(0)))},
    }
    (folder / "request.json").write_text(json.dumps(request))
    serve = Path(__file__).parents[1] / "serve.py"
    launch = [invocation.interpreter, str(serve), "--launch", str(folder / "request.json")]
    status = subprocess.run(launch, stdin=subprocess.DEVNULL, stdout=sys.stderr, check=False).returncode

    if status != 0 and error_file(request).exists():
        raise UsageError("the script failed: " + json.loads(error_file(request).read_bytes())["reason"])
    if status < 0:
        raise UsageError(f"the script was killed by signal {-status} ({signal.strsignal(-status)})")
    if status != 0:
        raise UsageError(f"the script exited with status {status}")
    reports = list(folder.glob("seen-*.json"))
    if not reports:
        raise UsageError(
            "the script called no module. lockstep sees each torch.nn.Module that its main process calls "
            "outside compiled code, if its Python reads PYTHONPATH"
        )
    if len(reports) > 1:
        raise UsageError("two processes of the command called modules; give the command of one rank")
    seen: Json = json.loads(reports[0].read_bytes())
    if "error" in seen:
        raise UsageError(seen["error"])
    return seen
