"""Stands between a model and its modules, outside their own hooks and compiled code."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

# The model itself goes by the name of its tap.
MODEL = "output"

Call = Callable[..., Any]
# Takes a module's name, what calls the module, and its arguments.
Interceptor = Callable[[str, Call, tuple[Any, ...], dict[str, Any]], Any]

# torch.nn.Module calls this in place of its hooks and its forward. Hooks would run inside a compiled module,
# and turn off PyTorch's fast paths.
_ENTRY = "_compiled_call_impl"


def reachable_modules(model: torch.nn.Module) -> dict[str, torch.nn.Module]:
    """By the names of their taps, without those inside a compiled one."""
    found = {}
    compiled: list[str] = []
    for path, module in model.named_modules():
        if path.startswith(tuple(compiled)):
            continue
        if path:
            found[f"self.{path}" if path == MODEL else path] = module
        if _is_compiled(module):
            compiled.append(f"{path}." if path else "")
    return found


def _is_compiled(module: torch.nn.Module) -> bool:
    is_wrapper = isinstance(module, torch.jit.ScriptModule) or "_orig_mod" in module._modules
    return is_wrapper or any(hasattr(each, "_torchdynamo_orig_callable") for each in vars(module).values())


class Interception:
    def __init__(self, modules: dict[str, torch.nn.Module], interceptor: Interceptor) -> None:
        self._entries = [(module, vars(module).get(_ENTRY)) for module in modules.values()]
        self._stand_ins = [
            partial(_intercept, interceptor, name, own or module._call_impl)
            for name, (module, own) in zip(modules, self._entries, strict=True)
        ]

    def __enter__(self) -> None:
        for (module, _), stand_in in zip(self._entries, self._stand_ins, strict=True):
            vars(module)[_ENTRY] = stand_in

    def __exit__(self, *_: object) -> None:
        for module, own in self._entries:
            vars(module)[_ENTRY] = own

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()


def _intercept(interceptor: Interceptor, name: str, call: Call, /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling():
        return call(*args, **kwargs)
    return interceptor(name, call, args, kwargs)
