"""The warm process. It imports torch and the model's code once, and forks a session for each run.

So imports are paid for once, while nothing that a run does to its process (a patch, a cache, a process
group, a crash) can reach the next.
"""

import contextlib
import faulthandler
import gc
import importlib
import os
import signal
import sys
import threading
import traceback
from typing import NoReturn

from .channel import Channel, Closed, Json
from .failure import report
from .linux import anonymous_file, die_with_parent, remove_openmp_mark
from .targets import resolve

# These import much of themselves on first use. What one session needed is imported here for the next.
_LAZY_LIBRARIES = {"torch", "sympy", "diffusers", "transformers"}


def serve(descriptor: int) -> NoReturn:
    # Otherwise asking whether there is a GPU, as many imports do, starts CUDA, which no fork survives.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    nursery = Nursery(Channel(descriptor))
    faulthandler.enable()
    try:
        nursery.run()
    except Exception:
        traceback.print_exc()
    finally:
        nursery.end_session()
        os._exit(1)


def _reap(child: int) -> int:
    """Waits for a child, and returns its exit code or minus its signal."""
    status = os.waitpid(child, 0)[1]
    remove_openmp_mark(child)
    return os.waitstatus_to_exitcode(status)


class Nursery:
    def __init__(self, control: Channel) -> None:
        self._control = control
        self._session: int | None = None
        # Sessions write the names of the modules that they have imported here.
        self._wishes = anonymous_file("lockstep-imports")
        self._checked_modules = 0

    def run(self) -> None:
        while True:
            message = self._control.receive()
            if message.descriptor is None:
                self._control.send({"status": self.end_session()})
            else:
                self._begin_session(message.body, Channel(message.descriptor))

    def end_session(self) -> int:
        """Kills the session and all that it started. Returns its exit code, or minus its signal."""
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
            # Imports make many objects and little garbage.
            gc.disable()
            self._warm_up(request["model"])
        except BaseException as error:
            channel.send(report(error))
            raise Closed from error
        if not self._can_fork(request["device"]):
            self._be_session(channel, forked=False)

        gc.freeze()
        session = os.fork()
        if session == 0:
            os.setpgid(0, 0)
            die_with_parent()
            self._control.close()
            self._be_session(channel, forked=True)
        self._session = session
        channel.close()
        # The kernel sends this when the rank dies.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))

    def _warm_up(self, model: str) -> None:
        # OpenMP's threads would not survive a fork either.
        importlib.import_module("torch").set_num_threads(1)
        remove_openmp_mark(os.getpid())
        importlib.import_module(".session", __package__)
        resolve(model)
        wishes = os.pread(self._wishes, os.fstat(self._wishes).st_size, 0).decode().split()
        os.ftruncate(self._wishes, 0)
        for name in wishes:
            # Some modules are made at run time; the session then makes them again.
            with contextlib.suppress(Exception):
                importlib.import_module(name)

    def _can_fork(self, device: str) -> bool:
        """False if an import has started a thread or CUDA. The process then serves one run itself."""
        if threading.active_count() > 1:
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

    def _be_session(self, channel: Channel, forked: bool) -> NoReturn:
        from .session import Session

        gc.enable()
        # They are in the order of their import. Touching each name would copy the pages that it lies in.
        inherited = noted = len(sys.modules)

        def note_imports() -> None:
            nonlocal noted
            if noted == len(sys.modules):
                return
            noted = len(sys.modules)
            new = list(sys.modules)[inherited:]
            names = " ".join(name for name in new if name.partition(".")[0] in _LAZY_LIBRARIES)
            os.pwrite(self._wishes, names.encode(), 0)

        # The rank learns of this process's death from the socket closing, so no child may hold it open.
        os.register_at_fork(after_in_child=channel.close)
        try:
            channel.send({"kind": "done", "forked": forked})
            session = Session(channel)
            while True:
                reply = session.answer(channel.receive().body)
                note_imports()
                # Slurm kills this process together with the one that would tidy up after it.
                remove_openmp_mark(os.getpid())
                channel.send(reply)
        finally:
            os._exit(1)
