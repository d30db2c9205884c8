"""Taps the process of a `command` for its rank. The other end is engine/pyworker/script_subject.cpp."""

import contextlib
import multiprocessing
import os
import socket
from pathlib import Path
from typing import Any

import torch

from ..lines.tracer import Tracer
from ..worker.about import describe_process
from ..worker.channel import Channel, Json
from ..worker.choices import Choices
from ..worker.digests import weights_of
from ..worker.group import use_gloo_for_nccl
from ..worker.hang_log import HangLog
from ..worker.imports import ImportWatcher
from ..worker.linux import remove_openmp_registration
from ..worker.math_attention import chunk_math_attention
from ..worker.numerics import apply_numerics
from ..worker.operators import OperatorProfile
from ..worker.oracle import WidenMixedOperands
from ..worker.staging import stage_through_host
from ..worker.taps import is_recomputing
from ..worker.tensors import TensorSender, dtype_named
from ..worker.traffic import Traffic
from ..worker.weights import Precision
from .attach import on_exit
from .calls import Interception
from .gradients import Gradients
from .launch import REQUEST_VARIABLE
from .names import ModelFinder, Module, ModuleNames
from .parents import Parents
from .rendezvous import keep_rendezvous_local
from .taps import Call, Grid, ScriptTaps


def start(request: Json, imports: ImportWatcher) -> None:
    """Call this as soon as torch is imported."""
    apply_numerics(request["numerics"])
    keep_rendezvous_local(request["group"])
    if request["group"]["backend"] == "gloo":
        use_gloo_for_nccl()
        if request["device"] != "cpu":
            stage_through_host()
    if request["wide"] or request["numerics"]["math_attention"]:
        chunk_math_attention()
    Command(request, imports).start()


class Command:
    """A command may start several Python processes. The one that calls a module connects to the rank."""

    _channel: Channel
    _traffic: Traffic
    _about: Json

    def __init__(self, request: Json, imports: ImportWatcher) -> None:
        self._request = request
        self._imports = imports
        self._imported: dict[str, bool] = {}
        self._process = os.getpid()
        self._grid = Grid.of(dict(request["group"]["mesh"]))
        self._interception = Interception(self)
        self._parents = Parents()
        self._finder = ModelFinder(self._parents)
        classes = None if request["models"] is None else [each["class"] for each in request["models"]]
        self._names = ModuleNames(classes, self._parents, self._on_model)
        self._taps: ScriptTaps | None = None
        self._choices = Choices(lambda: self._taps.latest if self._taps else "")
        self._profile = OperatorProfile() if request["record_operators"] else None
        self._profiling, self._modes = contextlib.ExitStack(), contextlib.ExitStack()
        self._gradients = Gradients(request, self._grid, self._names, self._stop)
        self._tracer = Tracer(request["group"]["rank"]) if request["trace"] else None
        self._axes_used: set[str] = set()
        self._has_finished = False
        self._hang_log = HangLog()

    def start(self) -> None:
        request = self._request
        self._hang_log.start(request["hang_log"])
        self._parents.watch()
        self._interception.start()
        if any(not each["is_called"] for each in request["models"] or ()):
            torch.nn.modules.module.register_module_module_registration_hook(self._include_forward)
        # These modes are entered first, so that the script's own can nest inside.
        if request["wide"]:
            precision = Precision(dtype_named(request["dtype"]), dtype_named(request["wide"]))
            self._modes.enter_context(WidenMixedOperands(precision))
        if self._tracer:
            self._modes.enter_context(self._tracer.tracing(request))
        self._begin_choices()
        if request["trains"]:
            self._gradients.watch()
        on_exit(self._finish)

    def before(
        self, module: Module, callers: list[Call], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Call | None:
        if (taps := self._connected()) is None:
            return None
        place = self._names.known(module)
        if place is None and is_recomputing() and not callers:
            return None
        if not callers and not is_recomputing():
            if self._gradients.has_stepped:
                self._stop()
            self._finder.note_outermost(module)
            self._traffic.begin()
            place = place or self._names.add_outermost(module)
        elif place is None:
            place = self._names.add_inner(module, callers[-1].module, callers[-1].place)
        call = Call.of(module, place, callers)
        if call:
            taps.send_first_inputs(call, args, kwargs)
            taps.enter_step(call, args, kwargs)
        return call

    def after(self, call: Call, result: object) -> object:
        assert self._taps is not None
        if call.is_outermost:
            self._axes_used.update(self._traffic.finish()["axes_used"])
        return self._taps.on_result(call, result)

    def tap(self, name: str, value: object) -> None:
        if taps := self._connected():
            taps.on_own_tap(name, value)

    def _is_main_process(self) -> bool:
        """False in a DataLoader's worker, which may call modules to transform its data."""
        return os.getpid() == self._process and multiprocessing.parent_process() is None

    def _connected(self) -> ScriptTaps | None:
        if self._has_finished or not self._is_main_process():
            return None
        if self._taps is None:
            os.environ.pop(REQUEST_VARIABLE, None)
            connection = socket.socket(socket.AF_UNIX)
            connection.connect("\0" + self._request["socket"])
            self._channel = Channel(connection.detach())
            self._traffic = Traffic(self._grid)
            self._taps = ScriptTaps(TensorSender(self._channel), self._grid, self._request, self._names)
            self._taps.tracer = self._tracer
            # When the script has ended, its process group and the path of its own file are gone.
            self._about = describe_process("", [])
            self._imported = self._imports.take_new()
            remove_openmp_registration(self._process)
            if self._profile:
                self._profiling.enter_context(self._profile)
        return self._taps

    def _include_forward(self, parent: Module, _name: str, _child: Module | None) -> None:
        if {"class": type(parent).__name__, "is_called": False} in self._request["models"]:
            self._interception.include_forward(type(parent))

    def _on_model(self, model: Module) -> None:
        assert self._taps is not None
        paths = self._names.paths_in(model)
        # The oracle must differ from the reference by its arithmetic alone.
        rounded = set(self._request["rounded_weights"])
        for name, weight in weights_of(paths) if rounded else ():
            if name in rounded and weight.is_floating_point():
                with torch.inference_mode(weight.is_inference()):
                    weight.data.copy_(weight.data.to(dtype_named(self._request["dtype"])))
        self._taps.send_weights(model)
        # Not otherwise, because the script may drop a model to free its memory.
        if self._request["trains"]:
            self._gradients.add_model(model, self._taps)

    def _begin_choices(self) -> None:
        request = self._request
        is_float32 = request["dtype"] == "float32"
        self._choices.coarse_size = 2 if is_float32 else 1
        self._choices.follows_relu = request["trains"] and is_float32
        if (request["choices"] or {}).get("action") == "repeat":
            self._choices.load_record(Path(request["folder"], "choices.pt"))
        self._modes.enter_context(self._choices.begin(request))

    def _stop(self) -> None:
        """Waits for the rank to end this process. Exiting might break a peer's last collective."""
        if self._taps is not None and self._is_main_process():
            self._finish(is_stopped=True)
            with contextlib.suppress(BaseException):
                self._channel.receive()
            os._exit(0)

    def _finish(self, is_stopped: bool = False) -> None:
        if self._taps is None or self._has_finished or not self._is_main_process():
            return
        self._has_finished = True
        reply: Json = {"kind": "done", "is_stopped": is_stopped, "operators": 0, **self._taps.summary()}
        if self._profile:
            self._profiling.close()
            reply["operators"] = self._profile.hash()
        reply |= self._gradients.finish() | self._choices.finish()
        if (self._request["choices"] or {}).get("action") in ("record", "repeat"):
            self._choices.save_record(Path(self._request["folder"], "choices.pt"))
        reply |= {
            "models": self._finder.models(),
            "has_one_model": self._finder.has_one_model_called_whole(),
            "backward_order": list(self._taps.backward_order),
            "axes_used": sorted(self._axes_used),
            "about": describe_process("", []) | {"backend": self._about["backend"]},
            "imports": self._imported | self._imports.take_new(),
        }
        self._channel.send(reply)
        self._hang_log.is_idle = True
