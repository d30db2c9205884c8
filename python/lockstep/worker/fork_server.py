"""The fork server: imports torch and the model's code once, and forks a session process for each run.

Imports are paid for once, and nothing that a run does to its process (a patch, a cache, a process group, a
crash) affects the next run.
"""

import contextlib
import faulthandler
import gc
import importlib
import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from . import reads
from .channel import Channel, ChannelClosed, Json
from .failure import report
from .imports import ImportWatcher
from .linux import anonymous_file, die_with_parent, remove_openmp_registration
from .rank_variables import on_reading_rank
from .targets import resolve

# These libraries import many submodules lazily. The server preloads those that a session needed.
_LAZY_LIBRARIES = {"torch", "numpy", "sympy", "diffusers", "transformers"}
# A server that restarts itself passes on the request that it was serving in this variable.
_PENDING_REQUEST = "LOCKSTEP_PENDING_REQUEST"


def serve(descriptor: int) -> NoReturn:
    # Many imports check for a GPU. Without this the check initialises CUDA, which does not survive a fork.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    server = ForkServer(Channel(descriptor))
    faulthandler.enable()
    try:
        server.run()
    except Exception:
        traceback.print_exc()
    finally:
        server.end_session()
        os._exit(1)


def _reap(child: int) -> int:
    """Waits for a child, and returns its exit code or minus its signal."""
    status = os.waitpid(child, 0)[1]
    remove_openmp_registration(child)
    return os.waitstatus_to_exitcode(status)


class ForkServer:
    def __init__(self, control: Channel) -> None:
        self._control = control
        self._session: int | None = None
        # A session writes the names of the modules that it imported to this file.
        self._imports_file = anonymous_file("lockstep-imports")
        self._checked_modules = 0
        self._imports = ImportWatcher()
        self._environment, self._folder = dict(os.environ), Path.cwd()
        self._preloads_model = True

    def run(self) -> None:
        if pending := os.environ.pop(_PENDING_REQUEST, None):
            self._preloads_model = False
            request, descriptor = json.loads(pending)
            self._begin_session(request, Channel(descriptor))
        while True:
            message = self._control.receive()
            if message.descriptor is None:
                self._control.send({"status": self.end_session()})
            else:
                self._begin_session(message.body, Channel(message.descriptor))

    def end_session(self) -> int:
        """Kills the session and its children. Returns its exit code, or minus its signal."""
        session, self._session = self._session, None
        if session is None:
            return 0
        for kill in (os.kill, os.killpg):
            with contextlib.suppress(ProcessLookupError):
                kill(session, signal.SIGKILL)
        return _reap(session)

    def _begin_session(self, request: Json, channel: Channel) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        try:
            # Imports create many objects and little garbage, so collecting only slows them down.
            gc.disable()
            self._preload(request["model"], lambda: self._restart(request, channel))
        except BaseException as error:
            channel.send(report(error) | {"imports": self._imports.take_new()})
            raise ChannelClosed from error
        # Taken before the fork, so that later sessions do not report these again.
        imports = self._imports.take_new()
        if not self._can_fork(request["device"]):
            self._run_session(channel, imports, forked=False)

        gc.freeze()
        session = os.fork()
        if session == 0:
            os.setpgid(0, 0)
            die_with_parent()
            self._control.close()
            self._run_session(channel, imports, forked=True)
        self._session = session
        channel.close()
        # The kernel sends this when the rank dies.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))

    def _preload(self, model: str, restart: Callable[[], None]) -> None:
        # OpenMP's threads do not survive a fork.
        importlib.import_module("torch").set_num_threads(1)
        remove_openmp_registration(os.getpid())
        if reads.VARIABLE in os.environ:
            reads.report_mapped_files()
        importlib.import_module(".session", __package__)
        if self._preloads_model:
            with on_reading_rank(restart):
                resolve(model)
        requested = os.pread(self._imports_file, os.fstat(self._imports_file).st_size, 0).decode().split()
        os.ftruncate(self._imports_file, 0)
        for name in requested:
            # Modules that are generated at run time can't be imported; the session regenerates them.
            with contextlib.suppress(Exception):
                importlib.import_module(name)

    def _restart(self, request: Json, channel: Channel) -> NoReturn:
        """Becomes a server whose sessions import the model, as its import depends on the rank."""
        self._control.keep_across_exec()
        pending = json.dumps([request, channel.keep_across_exec()])
        remove_openmp_registration(os.getpid())
        os.chdir(self._folder)
        os.execve(
            sys.executable,
            [sys.executable, *sys.orig_argv[1:]],
            self._environment | {_PENDING_REQUEST: pending},
        )

    def _can_fork(self, device: str) -> bool:
        """False if an import started a thread or CUDA. The server then runs one session itself."""
        if threading.active_count() > 1 or sys.modules["torch"].cuda.is_initialized():
            return False
        if device == "cpu" or self._checked_modules == len(sys.modules):
            return True
        self._checked_modules = len(sys.modules)
        trial = os.fork()
        if trial == 0:
            try:
                sys.modules["torch"].zeros(1, device=device)
            except BaseException:
                os._exit(1)
            os._exit(0)
        return _reap(trial) == 0

    def _run_session(self, channel: Channel, imports: Json, forked: bool) -> NoReturn:
        from .session import Session

        gc.enable()
        # sys.modules is in import order, so a count is enough. Reading the names here would trigger
        # copy-on-write of their pages.
        inherited = noted = len(sys.modules)

        def note_imports() -> None:
            nonlocal noted
            if noted == len(sys.modules):
                return
            noted = len(sys.modules)
            new = list(sys.modules)[inherited:]
            names = " ".join(name for name in new if name.partition(".")[0] in _LAZY_LIBRARIES)
            os.pwrite(self._imports_file, names.encode(), 0)

        # The rank detects this process's death by the socket closing, so children must not keep it open.
        os.register_at_fork(after_in_child=channel.close)
        try:
            channel.send({"kind": "done", "forked": forked, "imports": imports})
            session = Session(channel)
            while True:
                reply = session.answer(channel.receive().body)
                note_imports()
                # Done now, because Slurm kills this process and the server that would clean up together.
                remove_openmp_registration(os.getpid())
                channel.send(reply | {"imports": self._imports.take_new()})
        finally:
            os._exit(1)
