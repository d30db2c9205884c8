"""Hooks that copy what each module returns to the rank, and that go on with its substitute in a replay."""

import contextlib
import sys
import threading
from collections import Counter
from collections.abc import Callable
from functools import partial

import torch
from torch.distributed.device_mesh import DeviceMesh

from .attention import AttentionWatch
from .channel import Channel
from .compiled import CompiledRegions
from .replace import with_local_values, with_tensors
from .spreads import SpreadRule, local_part
from .tensors import TensorSender, tensors_in

_OUTPUT = "output"


class Taps:
    def __init__(self, channel: Channel, mesh: DeviceMesh, takes_all: bool, intervenes: bool) -> None:
        self._channel = channel
        self._sender = TensorSender(channel)
        self._mesh = mesh
        self._takes_all = takes_all
        self._intervenes = intervenes
        self._wanted: dict[str, bool] = {}
        self._calls: Counter[str] = Counter()
        self._watch: AttentionWatch | None = None
        # A model may call its modules from several threads.
        self._lock = threading.Lock()

    def hook(
        self, model: torch.nn.Module, rules: dict[torch.nn.Module, SpreadRule], compiled: CompiledRegions
    ) -> None:
        """Call it last, so that a module's own hooks have run when it is tapped."""
        take, probe = self._take, self._probe
        # Compiled code must call the hook, not trace it. Asking for that imports the compiler, which is slow.
        if "torch._dynamo" in sys.modules:
            take, probe = torch.compiler.disable(take), torch.compiler.disable(probe)
        for path, module in model.named_modules():
            # torch.compile wraps a module in one that has it as `_orig_mod`.
            name = ".".join(part for part in path.split(".") if part != "_orig_mod")
            if not name or hasattr(module, "_orig_mod") or isinstance(module, torch.jit.ScriptModule):
                continue
            if module in compiled.inside:
                continue
            name = f"self.{name}" if name == _OUTPUT else name
            hook: Callable[[object], object] = partial(take, name, rules.get(module))
            if module in compiled.maybe_inside:
                module.register_forward_hook(partial(_unless_compiling, hook))
                continue
            module.register_forward_hook(lambda _module, _inputs, result, hook=hook: hook(result))
            if self._intervenes and self._asks("probes", f"{name}[in]"):
                module.register_forward_pre_hook(lambda _module, inputs, name=name: probe(name, inputs))
                if self._watch is None and self._asks("probes", f"{name}[keys]"):
                    self._watch = AttentionWatch()

    def watching(self) -> contextlib.AbstractContextManager[object]:
        """The context for a forward."""
        return self._watch or contextlib.nullcontext()

    def finish_forward(self, result: object) -> None:
        self._take(_OUTPUT, None, result)
        self._calls.clear()

    def _take(self, module: str, rule: SpreadRule | None, result: object) -> object:
        with self._lock:
            call = self._next_call(module)
            self._calls[module] += 1
            tensors = list(tensors_in(result))
            for index, tensor in enumerate(tensors):
                name = call if len(tensors) == 1 else f"{call}[{index}]"
                if self._takes_all or self._asks("wants", name):
                    tensors[index] = self._tap(name, tensor, rule, index)
            return with_tensors(result, iter(tensors)) if self._intervenes else None

    def _probe(self, module: str, inputs: tuple[object, ...]) -> tuple[object, ...]:
        """Taps the first argument, and the attention that ran last, which that may be the result of."""
        if not inputs or not isinstance(inputs[0], torch.Tensor):
            return inputs
        with self._lock:
            call = self._next_call(module)
            for part, tensor in self._watch.take_latest().items() if self._watch else ():
                self._tap(f"{call}[{part}]", tensor, None, 0)
            return (self._tap(f"{call}[in]", inputs[0], None, 0), *inputs[1:])

    def _next_call(self, module: str) -> str:
        return f"{module}#{self._calls[module] + 1}" if self._calls[module] else module

    def _tap(self, name: str, tensor: torch.Tensor, rule: SpreadRule | None, index: int) -> torch.Tensor:
        """Returns the tensor to go on with."""
        if tensor.is_meta or tensor.is_nested:
            return tensor
        local, spreads = local_part(tensor, self._mesh)
        if rule is not None:
            spreads |= rule(index, local)
        message = {"kind": "tap", "name": name, "spreads": spreads}
        if not self._intervenes:
            self._sender.send(message, local)
            return tensor
        values = self._sender.trade(message, local)
        if values is None or tensor.layout != torch.strided:
            return tensor
        return with_local_values(tensor, local, values)

    def _asks(self, question: str, name: str) -> bool:
        if name not in self._wanted:
            self._wanted[name] = self._channel.ask({"kind": question, "name": name}).body["wanted"]
        return self._wanted[name]


def _unless_compiling(
    hook: Callable[[object], object], _module: object, _inputs: object, result: object
) -> object:
    return None if torch.compiler.is_compiling() else hook(result)
