"""Intercepts the calls of a model's modules, outside their own hooks and compiled code."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from ..tap_key import module_name

Call = Callable[..., Any]
# Takes a module's name, the function that calls the module, and its arguments.
Interceptor = Callable[[str, Call, tuple[Any, ...], dict[str, Any]], Any]

# If this attribute is set, torch.nn.Module calls it instead of its hooks and forward. Hooks are no
# alternative: they would run inside a compiled module, and disable PyTorch's fast paths.
_ENTRY = "_compiled_call_impl"


def reachable_modules(model: torch.nn.Module) -> dict[str, torch.nn.Module]:
    """Returns the modules by tap name, except those inside a compiled module."""
    found = {}
    compiled: list[str] = []
    for path, module in model.named_modules():
        if path.startswith(tuple(compiled)):
            continue
        if path:
            found[module_name(path)] = module
        if is_compiled(module):
            compiled.append(f"{path}." if path else "")
    return found


def is_compiled(module: torch.nn.Module) -> bool:
    is_wrapper = isinstance(module, torch.jit.ScriptModule) or "_orig_mod" in module._modules
    return is_wrapper or any(hasattr(each, "_torchdynamo_orig_callable") for each in vars(module).values())


class Interception:
    def __init__(self, modules: dict[str, torch.nn.Module], interceptor: Interceptor) -> None:
        self._entries = [(module, vars(module).get(_ENTRY)) for module in modules.values()]
        self._wrappers = [
            partial(_intercept, interceptor, name, own or module._call_impl)
            for name, (module, own) in zip(modules, self._entries, strict=True)
        ]

    def __enter__(self) -> None:
        for (module, _), wrapper in zip(self._entries, self._wrappers, strict=True):
            vars(module)[_ENTRY] = wrapper

    def __exit__(self, *_: object) -> None:
        for module, own in self._entries:
            vars(module)[_ENTRY] = own

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()


def _intercept(interceptor: Interceptor, name: str, call: Call, /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling():
        return call(*args, **kwargs)
    return interceptor(name, call, args, kwargs)
