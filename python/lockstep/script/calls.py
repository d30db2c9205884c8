"""Intercepts the calls of all modules in this process.

It replaces `Module.__call__`, and adds no hook. A global hook would run before a module's own hooks, which
tensor parallelism needs, and any hook turns off some of PyTorch's fast paths. Compiled code is left alone.
"""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any, Protocol

import torch

Module = torch.nn.Module
# On each replaced method, so that every copy of this package in the process finds the listeners.
_OWNER = "lockstep_interception"


class Listener(Protocol):
    def before(
        self, module: Module, callers: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """`callers` has what this method returned for the enclosing calls, except where that was None."""

    def after(self, call: Any, result: object) -> object:
        """Returns a substitute for the result, or None."""

    def tap(self, name: str, value: object) -> None: ...


def listeners() -> list[Listener]:
    found = []
    call: Any = Module.__call__
    while (interception := getattr(call, _OWNER, None)) is not None:
        found += [interception.listener] if interception.is_on else []
        call = call.__wrapped__
    return found


class _Stack(threading.local):
    def __init__(self) -> None:
        self.calls: list[Any] = []


class Interception:
    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self._stack = _Stack()
        self.is_on = True
        self._replaced: list[tuple[type, str]] = []
        self._steps: tuple[Callable[..., Any], Callable[..., Any]] = (self._before, self._after)
        self._knows_compiler = False

    def start(self) -> None:
        self._replace(Module, "__call__")

    def include_forward(self, kind: type) -> None:
        """Engines often call `model.forward(x)`, which is no call of the module."""
        owner = next(base for base in kind.__mro__ if "forward" in vars(base))
        if owner is not Module and (owner, "forward") not in self._replaced:
            self._replace(owner, "forward")

    def stop(self) -> None:
        """Another interception may have begun since. The last to stop then restores the method."""
        self.is_on = False
        for owner, method in self._replaced:
            while (top := getattr(vars(owner)[method], _OWNER, None)) is not None and not top.is_on:
                setattr(owner, method, vars(owner)[method].__wrapped__)

    def _replace(self, owner: type, method: str) -> None:
        original = vars(owner)[method]

        @functools.wraps(original)
        def call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return original(module, *args, **kwargs)
            if not self._knows_compiler and hasattr(sys.modules.get("torch._dynamo"), "disable"):
                self._hide_from_compiler(call)
            before, after = self._steps
            entered = before(module, args, kwargs)
            if entered is None:
                return original(module, *args, **kwargs)
            try:
                result = original(module, *args, **kwargs)
            finally:
                self._stack.calls.pop()
            return after(entered, result)

        self._replaced.append((owner, method))
        setattr(call, _OWNER, self)
        setattr(owner, method, call)

    def _hide_from_compiler(self, call: Callable[..., Any]) -> None:
        """Between two graphs, the compiler would trace these functions too. Importing it is slow."""
        self._knows_compiler = True
        torch._dynamo.eval_frame.skip_code(call.__code__)
        self._steps = (torch.compiler.disable(self._before), torch.compiler.disable(self._after))

    def _before(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self.is_on or _is_tracing():
            return None
        entered = self.listener.before(module, self._stack.calls, args, kwargs)
        if entered is not None:
            self._stack.calls.append(entered)
        return entered

    def _after(self, entered: Any, result: object) -> object:
        substitute = self.listener.after(entered, result) if self.is_on else None
        return result if substitute is None else substitute


def _is_tracing() -> bool:
    """A call that is being traced or captured has no values yet."""
    if torch._C._get_tracing_state() or torch._guards.TracingContext.try_get():
        return True
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
