"""Runs when a Python process of a `command` starts, and waits for it to import torch.

Importing torch here would come before the script has set its own variables and paths.
"""

import atexit
import contextlib
import importlib
import importlib.util
import io
import json
import os
import sys
import time
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any, NoReturn

from ..worker.channel import Json
from ..worker.failure import report
from ..worker.imports import ImportWatcher, without_collection
from ..worker.linux import die_with_parent
from .launch import REQUEST_VARIABLE, error_file

_PACKAGE_FILE = Path(__file__).parents[1] / "__init__.py"
# A rank whose peer has failed gets an error too. It waits so long, so that the peer's is reported.
_PEER_ERROR_SECONDS = 3


def attach() -> None:
    if REQUEST_VARIABLE not in os.environ:
        return
    die_with_parent()
    request = json.loads(Path(os.environ[REQUEST_VARIABLE]).read_bytes())
    imports = ImportWatcher()
    sys.meta_path.append(_OwnPackage())
    sys.meta_path.insert(
        0,
        _AfterTorch(lambda: importlib.import_module(request["module"], __package__).start(request, imports)),
    )
    _report_uncaught_errors(request)


def on_exit(finish: Callable[[], None]) -> None:
    """Calls `finish` after the script's own exit handlers, or when it calls `os._exit`, which runs none."""
    atexit.register(finish)
    exit_at_once = os._exit

    def finish_and_exit(status: int) -> NoReturn:
        finish()
        exit_at_once(status)

    vars(os)["_exit"] = finish_and_exit


def _report_uncaught_errors(request: Json) -> None:
    show = sys.excepthook

    def on_error(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        show(kind, error, frames)
        if kind.__module__ == "torch.distributed" or "/gloo/" in str(error):
            time.sleep(_PEER_ERROR_SECONDS)
        with contextlib.redirect_stderr(io.StringIO()), contextlib.suppress(OSError):
            partial = error_file(request).with_suffix(f".{os.getpid()}")
            partial.write_text(json.dumps(report(error) | {"process": os.getpid()}))
            partial.rename(error_file(request))

    sys.excepthook = on_error


class _OwnPackage:
    """Lets a script `import lockstep` where the package is not installed."""

    def find_spec(self, name: str, _path: object = None, _target: object = None) -> ModuleSpec | None:
        return importlib.util.spec_from_file_location(name, _PACKAGE_FILE) if name == "lockstep" else None


class _AfterTorch:
    """An import finder that calls a function once torch has been imported."""

    def __init__(self, then: Callable[[], None]) -> None:
        self._then = then

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch":
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others), None)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        # A library may only look for torch, so this finder stays until the import really happens.
        def execute_and_start(module: ModuleType) -> None:
            with without_collection():
                execute(module)
            sys.meta_path.remove(self)
            self._then()

        spec.loader.exec_module = execute_and_start
        found: ModuleSpec = spec
        return found
