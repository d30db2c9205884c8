"""Measures a model for `lockstep gate` and `lockstep profile`.

To replay a module, the worker pauses a forward just before that module and serves requests from there. The
module therefore runs in every context that the model, the case's `call` and the patch have entered.
runner/engine/rank/python_target.cpp sends the requests.
"""

import math
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from ..tap_key import OUTPUT, TapKey
from .captured_call import CapturedCall, synchronize
from .channel import Channel, ChannelClosed, Json
from .failure import report
from .intercept import Call, Interception, Interceptor, reachable_modules
from .results import Part, Result
from .tensors import TensorSender, dtype_named, received_tensor, tensors_in

_MATMUL_TRIES = 3


class Benchmark:
    _captured: CapturedCall
    _interception: Interception

    def __init__(
        self,
        channel: Channel,
        device: torch.device,
        model: torch.nn.Module,
        forward: Callable[[Json], Any],
        inputs_of: Callable[[Json], Json],
        request: Json,
    ) -> None:
        self._channel = channel
        self._sender = TensorSender(channel)
        self._device = device
        self._model = model
        self._modules = reachable_modules(model)
        self._forward = forward
        self._inputs_of = inputs_of
        self._whole = self._call_for(request)
        # The pending "hold" request, which names the module to pause at.
        self._wanted: Json = {}
        self._captured_name = ""

    def answer(self, request: Json) -> Json:
        reply: Json = getattr(self, f"_on_{request['action']}")(request)
        return reply

    def _on_list(self, _request: Json) -> Json:
        return {
            "modules": self._run_forward(
                list(self._modules), lambda _name, call, args, kwargs: call(*args, **kwargs)
            )
        }

    def _on_capture(self, request: Json) -> Json:
        def capture(name: str, call: Call, args: tuple[Any, ...], kwargs: Json) -> Any:
            if name not in request["modules"]:
                return call(*args, **kwargs)
            for tensor in tensors_in((args, kwargs)):
                self._sender.send({"kind": "input", "module": name}, tensor)
            result = call(*args, **kwargs)
            self._send_outputs(name, result)
            return result

        entered = self._run_forward(request["modules"], capture)
        return {"modules": [name for name in entered if name in request["modules"]]}

    def _on_hold(self, request: Json) -> Json:
        """Pauses at the requested module, where `_serve` answers further requests.

        Returns only when a "hold" request names a module that the forward does not reach.
        """
        self._wanted = request
        asked_before: Json | None = None
        # If the forward has already passed the requested module, run another forward.
        while asked_before is not self._wanted:
            asked_before = self._wanted
            self._run_forward(asked_before["modules"], self._stop_if_wanted)
        if self._wanted["name"] in self._modules:
            return {"refusal": "does not call it"}
        return {"refusal": "has no such module outside compiled code"}

    def _on_request(self, request: Json) -> Json:
        try:
            self._captured = self._call_for(request)
        except ChannelClosed:
            raise
        except Exception:
            # An inputs function may know only a few seeds. The gate notices that the result repeats.
            self._captured = self._whole
        return {}

    def _on_replay(self, _request: Json) -> Json:
        result, overwritten = self._captured.replay_checking_inputs()
        self._send_outputs(self._captured_name, result)
        whole = Result(TapKey(self._captured_name), result)
        compared = _compared_parts(whole)
        names = {part.name for part in compared}
        return {
            "overwritten": overwritten,
            "paths": [repr(part.path) for part in compared],
            "left_out": [part.name for part in whole.parts() if part.name not in names] + whole.left_out,
        }

    def _on_seconds(self, _request: Json) -> Json:
        return {"seconds": self._captured.seconds()}

    def _on_gpu_peaks(self, _request: Json) -> Json:
        return self._captured.gpu_peaks()

    def _on_record(self, request: Json) -> Json:
        def in_range(name: str, call: Call, args: tuple[Any, ...], kwargs: Json) -> Any:
            with torch.autograd.profiler.record_function(request["prefix"] + name):
                return call(*args, **kwargs)

        with Interception(self._modules if request["ranges"] else {}, in_range):
            if request["ranges"] and "torch._dynamo" in sys.modules:
                # Warm up, because the interception may trigger a recompilation.
                self._captured.replay()
            self._captured.record(request["file"], request["kernels"], memory=not request["ranges"])
        return {}

    def _on_bracket(self, request: Json) -> Json:
        self._send_outputs(self._captured_name, self._captured.bracket(request["range"]))
        return {}

    def _on_matmul_seconds(self, request: Json) -> Json:
        size, dtype = request["size"], dtype_named(request["dtype"])
        return {"seconds": _matmul_seconds(size, dtype, self._device) if size else 0.0}

    def _call_for(self, request: Json) -> CapturedCall:
        return CapturedCall(self._forward, ((self._inputs_of(request),), {}), self._model, self._device)

    def _run_forward(self, names: list[str], on_first_call: Interceptor) -> list[str]:
        """Runs a forward. Returns the model's name and the named modules that ran, in call order."""
        entered: dict[str, None] = {}

        def intercept(name: str, call: Call, args: tuple[Any, ...], kwargs: Json) -> Any:
            if name in entered:
                return call(*args, **kwargs)
            entered[name] = None
            return on_first_call(name, call, args, kwargs)

        modules = {name: self._modules[name] for name in names if name in self._modules}
        self._interception = Interception(modules, intercept)
        with self._interception:
            intercept(OUTPUT, self._forward, *self._whole.fresh_arguments())
        return list(entered)

    def _stop_if_wanted(self, name: str, call: Call, args: tuple[Any, ...], kwargs: Json) -> Any:
        if name == self._wanted["name"]:
            with self._interception.suspended():
                self._captured, self._captured_name = (
                    CapturedCall(call, (args, kwargs), self._model, self._device),
                    name,
                )
                self._wanted = self._serve(self._take_inputs(self._wanted["shapes"]))
                del self._captured
        return call(*args, **kwargs)

    def _take_inputs(self, shapes: list[list[int]] | None) -> Json:
        if shapes is not None:
            own = [list(slot.shape) for slot in self._captured.slots]
            if own != shapes:
                return {"shapes": own}
            self._captured.substitute(
                lambda i: received_tensor(self._channel.ask({"kind": "fetch", "index": i}))
            )
        return {}

    def _serve(self, first_reply: Json) -> Json:
        """Answers requests until the next "hold" request, and returns that one."""
        reply = {"kind": "done", **first_reply}
        while (request := self._channel.ask(reply).body)["action"] != "hold":
            try:
                reply = {"kind": "done", **self.answer(request)}
            except ChannelClosed:
                raise
            except BaseException as error:
                reply = report(error)
        return request

    def _send_outputs(self, module: str, result: object) -> None:
        for part in _compared_parts(Result(TapKey(module), result)):
            self._sender.send({"kind": "output", "module": module}, part.tensor)


def _compared_parts(result: Result) -> list[Part]:
    """Arrays and images count only where there is no tensor, as in a pipeline's result."""
    return [part for part in result.parts() if part.position is not None] or result.parts()


def _matmul_seconds(size: int, dtype: torch.dtype, device: torch.device) -> float:
    """Returns the best time of a square matmul, measured as in runner/engine/rank/builtin/timing.cpp."""
    # Queued back to back, so that a GPU does not wait for the host in between.
    in_a_row = 1 if device.type == "cpu" else 4
    best = math.inf
    # The paused forward may have enabled autocast.
    with torch.inference_mode(), torch.autocast(device.type, enabled=False):
        # Not zeros, which a GPU multiplies at a higher clock.
        operand = torch.randn(size, size, dtype=dtype, device=device)
        product = torch.mm(operand, operand.T)
        for _ in range(_MATMUL_TRIES):
            synchronize(device)
            start = time.perf_counter()
            for _ in range(in_a_row):
                torch.mm(operand, operand.T, out=product)
            synchronize(device)
            best = min(best, (time.perf_counter() - start) / in_a_row)
    return best
