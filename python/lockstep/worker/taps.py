"""Forward hooks that send each module's result to the rank and, in a module replay, substitute it."""

import contextlib
import sys
import threading
from collections import Counter
from collections.abc import Callable
from functools import partial

import torch
from torch.distributed.device_mesh import DeviceMesh

from ..tap_key import OUTPUT, TapKey, module_name
from .attention import AttentionProbe
from .channel import Channel
from .compiled import CompiledRegions
from .placements import PlacementRule, local_part
from .replace import with_local_values, with_tensors
from .tensors import TensorSender, tensors_in


class Taps:
    def __init__(self, channel: Channel, mesh: DeviceMesh, takes_all: bool, intervenes: bool) -> None:
        self._channel = channel
        self._sender = TensorSender(channel)
        self._mesh = mesh
        self._takes_all = takes_all
        self._intervenes = intervenes
        self._wanted: dict[str, bool] = {}
        self._calls: Counter[str] = Counter()
        self._attention: AttentionProbe | None = None
        # A model may call its modules from several threads.
        self._lock = threading.Lock()

    def hook(
        self, model: torch.nn.Module, rules: dict[torch.nn.Module, PlacementRule], compiled: CompiledRegions
    ) -> None:
        """Registers the hooks. Call it last, so that a tap sees the result of the module's own hooks."""
        take, probe = self._take, self._probe
        # Compiled code must call the hooks, not trace them. `disable` imports the compiler, which is slow.
        if "torch._dynamo" in sys.modules:
            take, probe = torch.compiler.disable(take), torch.compiler.disable(probe)
        for path, module in model.named_modules():
            # torch.compile wraps a module in one that has it as `_orig_mod`.
            name = ".".join(part for part in path.split(".") if part != "_orig_mod")
            if not name or hasattr(module, "_orig_mod") or isinstance(module, torch.jit.ScriptModule):
                continue
            if module in compiled.inside:
                continue
            name = module_name(name)
            hook: Callable[[object], object] = partial(take, name, rules.get(module))
            if module in compiled.maybe_inside:
                module.register_forward_hook(partial(_unless_compiling, hook))
                continue
            module.register_forward_hook(lambda _module, _inputs, result, hook=hook: hook(result))
            if self._intervenes and self._is_wanted("probes", TapKey(name, probe="in")):
                module.register_forward_pre_hook(lambda _module, inputs, name=name: probe(name, inputs))
                if self._attention is None and self._is_wanted("probes", TapKey(name, probe="keys")):
                    self._attention = AttentionProbe()

    def forward_context(self) -> contextlib.AbstractContextManager[object]:
        """Returns the context manager that a forward must run in."""
        return self._attention or contextlib.nullcontext()

    def finish_forward(self, result: object) -> None:
        self._take(OUTPUT, None, result)
        self._calls.clear()

    def _take(self, module: str, rule: PlacementRule | None, result: object) -> object:
        with self._lock:
            call = self._next_call(module)
            self._calls[module] += 1
            tensors = list(tensors_in(result))
            for index, tensor in enumerate(tensors):
                key = call.result(index, len(tensors))
                if self._takes_all or self._is_wanted("wants", key):
                    tensors[index] = self._tap(key, tensor, rule, index)
            return with_tensors(result, iter(tensors)) if self._intervenes else None

    def _probe(self, module: str, inputs: tuple[object, ...]) -> tuple[object, ...]:
        """Taps a module's first argument, and the latest attention call, which may have produced it."""
        if not inputs or not isinstance(inputs[0], torch.Tensor):
            return inputs
        with self._lock:
            call = self._next_call(module)
            for part, tensor in self._attention.take_latest().items() if self._attention else ():
                self._tap(call.with_probe(part), tensor, None, 0)
            return (self._tap(call.with_probe("in"), inputs[0], None, 0), *inputs[1:])

    def _next_call(self, module: str) -> TapKey:
        return TapKey(module, self._calls[module] + 1)

    def _tap(self, key: TapKey, tensor: torch.Tensor, rule: PlacementRule | None, index: int) -> torch.Tensor:
        """Sends a tap. Returns the tensor that the forward continues with."""
        if tensor.is_meta or tensor.is_nested:
            return tensor
        local, placements = local_part(tensor, self._mesh)
        if rule is not None:
            placements |= rule(index, local)
        message = {"kind": "tap", "name": key.name(), "spreads": placements}
        if not self._intervenes:
            self._sender.send(message, local)
            return tensor
        values = self._sender.exchange(message, local)
        if values is None or tensor.layout != torch.strided:
            return tensor
        return with_local_values(tensor, local, values)

    def _is_wanted(self, question: str, key: TapKey) -> bool:
        name = key.name()
        if name not in self._wanted:
            self._wanted[name] = self._channel.ask({"kind": question, "name": name}).body["wanted"]
        return self._wanted[name]


def _unless_compiling(
    hook: Callable[[object], object], _module: object, _inputs: object, result: object
) -> object:
    return None if torch.compiler.is_compiling() else hook(result)
