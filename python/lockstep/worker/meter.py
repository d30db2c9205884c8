"""Measures a model for `lockstep gate` and `lockstep profile`. It judges nothing.

A module is replayed from inside a forward that has stopped just before it. So it runs in whatever context
the model, the case's `call` and the patch have entered by then.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch

from .channel import Channel, Closed, Json
from .failure import report
from .held_call import HeldCall
from .intercept import MODEL, Call, Interception, Interceptor, reachable_modules
from .tensors import TensorSender, received_tensor, tensors_in


class Meter:
    _held: HeldCall
    _interception: Interception

    def __init__(
        self,
        channel: Channel,
        device: torch.device,
        model: torch.nn.Module,
        forward: Callable[[Json], Any],
        inputs: Json,
    ) -> None:
        self._channel = channel
        self._sender = TensorSender(channel)
        self._device = device
        self._model = model
        self._modules = reachable_modules(model)
        self._forward = forward
        self._whole = HeldCall(forward, ((inputs,), {}), model, device)
        # The request to hold a module that is still to be answered.
        self._wanted: Json = {}
        self._held_name = ""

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
        """Answers the last request to hold a module; `_serve` has answered those before it."""
        self._wanted = request
        asked_before: Json | None = None
        # A module that is asked for when the forward has passed it takes another forward.
        while asked_before is not self._wanted:
            asked_before = self._wanted
            self._run_forward(asked_before["modules"], self._stop_if_wanted)
        if self._wanted["name"] in self._modules:
            return {"refusal": "does not call it"}
        return {"refusal": "has no such module outside compiled code"}

    def _on_replay(self, _request: Json) -> Json:
        result, overwritten = self._held.replay_watched()
        self._send_outputs(self._held_name, result)
        return {"overwritten": overwritten}

    def _on_seconds(self, _request: Json) -> Json:
        return {"seconds": self._held.seconds()}

    def _on_gpu_peaks(self, _request: Json) -> Json:
        return self._held.gpu_peaks()

    def _on_record(self, request: Json) -> Json:
        def in_range(name: str, call: Call, args: tuple[Any, ...], kwargs: Json) -> Any:
            with torch.autograd.profiler.record_function(request["prefix"] + name):
                return call(*args, **kwargs)

        with Interception(self._modules if request["ranges"] else {}, in_range):
            if request["ranges"] and "torch._dynamo" in sys.modules:
                # Compiled code may notice the change and compile again.
                self._held.replay()
            self._held.record(request["file"], request["kernels"], memory=not request["ranges"])
        return {}

    def _on_bracket(self, request: Json) -> Json:
        self._send_outputs(self._held_name, self._held.bracket(request["range"]))
        return {}

    def _run_forward(self, names: list[str], on_first_call: Interceptor) -> list[str]:
        """Returns the model and those of the named modules that it entered, in that order."""
        entered: dict[str, None] = {}

        def intercept(name: str, call: Call, args: tuple[Any, ...], kwargs: Json) -> Any:
            if name in entered:
                return call(*args, **kwargs)
            entered[name] = None
            return on_first_call(name, call, args, kwargs)

        modules = {name: self._modules[name] for name in names if name in self._modules}
        self._interception = Interception(modules, intercept)
        with self._interception:
            intercept(MODEL, self._forward, *self._whole.fresh_arguments())
        return list(entered)

    def _stop_if_wanted(self, name: str, call: Call, args: tuple[Any, ...], kwargs: Json) -> Any:
        if name == self._wanted["name"]:
            with self._interception.lifted():
                self._held, self._held_name = HeldCall(call, (args, kwargs), self._model, self._device), name
                self._wanted = self._serve(self._take_inputs(self._wanted["shapes"]))
                del self._held
        return call(*args, **kwargs)

    def _take_inputs(self, shapes: list[list[int]] | None) -> Json:
        if shapes is not None:
            own = [list(slot.shape) for slot in self._held.slots]
            if own != shapes:
                return {"shapes": own}
            self._held.substitute(lambda i: received_tensor(self._channel.ask({"kind": "fetch", "index": i})))
        return {}

    def _serve(self, first_reply: Json) -> Json:
        """Answers requests until one is to hold a module, and returns that one."""
        reply = {"kind": "done", **first_reply}
        while (request := self._channel.ask(reply).body)["action"] != "hold":
            try:
                reply = {"kind": "done", **self.answer(request)}
            except Closed:
                raise
            except BaseException as error:
                reply = report(error)
        return request

    def _send_outputs(self, module: str, result: object) -> None:
        for tensor in tensors_in(result):
            self._sender.send({"kind": "output", "module": module}, tensor)
