"""Hooks that copy what each module returns to the rank."""

import sys
import threading
from collections import Counter
from functools import partial

import torch
from torch.distributed.device_mesh import DeviceMesh

from .channel import Channel
from .spreads import SpreadRule, local_part
from .tensors import TensorSender, tensors_in

_OUTPUT = "output"


class Taps:
    def __init__(self, channel: Channel, mesh: DeviceMesh, takes_all: bool) -> None:
        self._channel = channel
        self._sender = TensorSender(channel)
        self._mesh = mesh
        self._takes_all = takes_all
        self._wanted: dict[str, bool] = {}
        self._calls: Counter[str] = Counter()
        # A model may call its modules from several threads.
        self._lock = threading.Lock()

    def hook(self, model: torch.nn.Module, rules: dict[torch.nn.Module, SpreadRule]) -> None:
        """Call it last, so that a module's own hooks have run when it is tapped."""
        take = self._take
        # Compiled code must call the hook, not trace it. Asking for that imports the compiler, which is slow.
        if "torch._dynamo" in sys.modules:
            take = torch.compiler.disable(take)
        for path, module in model.named_modules():
            # torch.compile wraps a module in one that has it as `_orig_mod`.
            name = ".".join(part for part in path.split(".") if part != "_orig_mod")
            if name and not hasattr(module, "_orig_mod") and not isinstance(module, torch.jit.ScriptModule):
                hook = partial(take, f"self.{name}" if name == _OUTPUT else name, rules.get(module))
                module.register_forward_hook(lambda _module, _inputs, result, hook=hook: hook(result))

    def finish_forward(self, result: object) -> None:
        self._take(_OUTPUT, None, result)
        self._calls.clear()

    def _take(self, module: str, rule: SpreadRule | None, result: object) -> None:
        with self._lock:
            self._calls[module] += 1
            call = module if self._calls[module] == 1 else f"{module}#{self._calls[module]}"
            tensors = list(tensors_in(result))
            for index, tensor in enumerate(tensors):
                name = call if len(tensors) == 1 else f"{call}[{index}]"
                if tensor.is_meta or tensor.is_nested or not self._is_wanted(name):
                    continue
                local, spreads = local_part(tensor, self._mesh)
                if rule is not None:
                    spreads |= rule(index, local)
                self._sender.send({"kind": "tap", "name": name, "spreads": spreads}, local)

    def _is_wanted(self, name: str) -> bool:
        if not self._takes_all and name not in self._wanted:
            self._wanted[name] = self._channel.ask({"kind": "wants", "name": name}).body["wanted"]
        return self._wanted.get(name, True)
