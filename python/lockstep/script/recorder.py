"""Writes one rank's file of a recording. runner/check/script/recording.h reads the files of all ranks."""

import contextlib
import hashlib
import os
import socket
import threading
import uuid
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from ..tap_key import is_output
from ..worker.about import describe_process
from ..worker.channel import Json
from ..worker.globs import glob_pattern
from ..worker.taps import is_recomputing
from ..worker.tensors import TapReceiver, wire_dtype
from .calls import Interception
from .message_file import MessageFile
from .names import Module, ModuleNames, Place, class_name, labels_for, unwrapped
from .parents import Parents
from .taps import Call, Grid, ScriptTaps

_FORMAT_VERSION = 1


class Recorder(TapReceiver):
    """Listens to the calls of the models' modules, and takes the place of a rank for their taps."""

    def __init__(
        self,
        model: object,
        folder: Path,
        modules: Sequence[str] | None,
        calls: Container[int] | None,
        jitter: bool,
    ) -> None:
        self._models = _models_in(model)
        self._globs = None if modules is None else {each: glob_pattern(each) for each in modules}
        self._matched: set[str] = set()
        self._calls = calls
        self._call_counts: Counter[str] = Counter()
        self._thread = threading.local()
        self._lock = threading.RLock()
        # They are digested at the first call, as an engine may load them inside the block.
        self._undigested: list[Module] = []
        self._process = os.getpid()
        self._count = 0
        # Of the tap being written: whether it is, and which of all outermost calls it belongs to.
        self._is_stored, self._outermost = False, 0
        # A container or a dropout that only passes a tensor on does not round it again.
        self._latest = torch.empty(0)

        rank, ranks = _rank_and_world_size()
        self._file = _create(folder / f"rank-{rank}.taps")
        header = {"rank": rank, "ranks": ranks, "jitter": jitter, "host": socket.gethostname()}
        header |= {"run": _run_id(), "about": describe_process("", [])}
        self._file.write({"format": "lockstep recording", "version": _FORMAT_VERSION, **header})
        self._file.flush()
        self._names = ModuleNames([], Parents(), self._undigested.append)
        request = {"taps": "ask", "intervenes": jitter, "structure": None, "trains": False}
        request["backward"] = {"is_tapped": False}
        self._taps = ScriptTaps(self, Grid.of({"ranks": ranks}), request, self._names)
        self._is_jittered = jitter
        self._interception = Interception(self)

    def start(self) -> None:
        for label, model in self._models.items():
            self._names.add_model(model, label)
        self._interception.start()
        for model in self._models.values():
            self._interception.include_forward(type(unwrapped(model)))

    def finish(self, error: BaseException | None) -> None:
        self._interception.stop()
        if os.getpid() != self._process:
            return
        unmatched = [glob for glob in self._globs or () if glob not in self._matched]
        end = {"kind": "end", "taps": self._count, "unmatched": unmatched, **self._taps.summary()}
        with self._lock, contextlib.closing(self._file):
            self._file.write(end | {"error": error and f"{type(error).__name__}: {error}"})

    def before(
        self, module: Module, callers: list[Call], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Call | None:
        if os.getpid() != self._process or is_recomputing():
            return None
        with self._lock:
            call = Call.of(module, self._place_of(module, callers), callers)
            if call is None:
                return None
            while self._undigested:
                self._taps.send_weights(self._undigested.pop(0))
            if call.is_outermost:
                self._call_counts[call.place.name] += 1
                number = self._call_counts[call.place.name]
                self._thread.outermost = self._call_counts.total()
                self._thread.is_chosen = self._calls is None or number in self._calls
            # Jitter has changed the inputs of any later call.
            if self._thread.is_chosen and not (self._is_jittered and self._call_counts.total() > 1):
                self._taps.send_first_inputs(call, args, kwargs)
            return call

    def after(self, call: Call, result: object) -> object:
        with self._lock:
            self._is_stored = self._thread.is_chosen and (
                self._is_chosen(call.place.name) or call.is_outermost
            )
            self._outermost = self._thread.outermost
            return self._taps.on_result(call, result)

    def tap(self, name: str, value: object) -> None:
        if os.getpid() == self._process:
            with self._lock:
                self._is_stored, self._outermost = True, 0
                self._taps.on_own_tap(name, value)

    def ask(self, body: Json) -> Json:
        if body["kind"] != "wants":
            self._file.write(body)
        return {"wanted": self._is_stored or self._is_jittered}

    def send(self, body: Json, tensor: torch.Tensor) -> None:
        if self._is_stored:
            self._file.send({**body, "outermost": self._outermost}, tensor)
            self._count += 1

    def exchange(self, body: Json, tensor: torch.Tensor) -> torch.Tensor | None:
        """Returns the tap with the noise of one more rounding, as runner/engine/taps/jitter_sink.cpp does."""
        self.send(body, tensor)
        if not tensor.is_floating_point() or _are_same(tensor, self._latest):
            return None
        # A generator of its own leaves the engine's alone, and its seed keeps the ranks' replicas equal.
        seed = int.from_bytes(hashlib.blake2b(body["name"].encode(), digest_size=7).digest(), "little")
        generator = torch.Generator(tensor.device).manual_seed(seed)
        noise = torch.randn(tensor.shape, generator=generator, dtype=torch.float32, device=tensor.device)
        exact = tensor if tensor.dtype.itemsize >= noise.dtype.itemsize else tensor.float()
        moved = exact.addcmul(exact, noise, value=torch.finfo(wire_dtype(tensor.dtype)).eps / 2)
        # A mask constant at the end of the range must stay finite.
        self._latest = moved.where(moved.abs() <= torch.finfo(tensor.dtype).max, exact).to(tensor.dtype)
        return self._latest

    def _place_of(self, module: Module, callers: list[Call]) -> Place | None:
        if (place := self._names.known(module)) is not None:
            return place
        # The engine may call its model through a wrapper.
        if self._names.known(unwrapped(module)) is not None:
            return self._names.add_outermost(module)
        return self._names.add_inner(module, callers[-1].module, callers[-1].place) if callers else None

    def _is_chosen(self, module: str) -> bool:
        if self._globs is None:
            return True
        matching = [glob for glob, pattern in self._globs.items() if pattern.fullmatch(module)]
        self._matched.update(matching)
        return bool(matching) or is_output(module)


def _models_in(value: object) -> dict[str, Module]:
    """Returns the models by the text with which their taps start."""
    if isinstance(value, Module | list | tuple):
        models = [
            each for each in ([value] if isinstance(value, Module) else value) if isinstance(each, Module)
        ]
        named = dict(zip(labels_for([class_name(unwrapped(each)) for each in models]), models, strict=True))
    else:
        parts = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        named = {str(key): each for key, each in parts.items() if isinstance(each, Module)}
    if not named:
        raise TypeError(
            f"lockstep.record takes a torch.nn.Module, and this {type(value).__name__} holds none"
        )
    return named if len(named) > 1 else {"": next(iter(named.values()))}


def _run_id() -> str:
    """Returns the same on all ranks of a launch, without waiting for any of them."""
    if dist.is_available() and dist.is_initialized():
        store = dist.distributed_c10d._get_default_store()
        return str(store.compare_set("lockstep/run", "", uuid.uuid4().hex).decode())
    return f"{os.environ.get('TORCHELASTIC_RUN_ID', '')}:{os.environ.get('MASTER_PORT', '')}"


def _rank_and_world_size() -> tuple[int, int]:
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def _create(path: Path) -> MessageFile:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        return MessageFile(path)
    except FileExistsError:
        # If a rank failed to replace its file, the ranks of two runs would look like one recording.
        raise FileExistsError(
            f"{path.parent} already holds a recording; remove it, or choose another folder"
        ) from None


def _are_same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device) and torch.equal(a, b)
