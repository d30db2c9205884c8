"""Notes how a script builds and calls its outermost modules, and picks the main one."""

import contextlib
import inspect
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map
from torch.utils.weak import WeakIdKeyDictionary

from ..script.names import Module, class_name, has_weights, labels_for, unwrapped, wrapped_by
from ..script.parents import Parents
from ..worker.failure import UsageError
from .text import plain

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass
class Construction:
    arguments: Arguments
    # The folder of the last config.json that was opened before, which is how `from_pretrained` begins.
    folder: Path | None
    # False for a module that was copied or unpickled.
    is_initialized: bool = False


@dataclass
class Model:
    module: Module
    construction: Construction | None
    # None if the script only calls its parts.
    first_call: Arguments | None = None
    autocast: torch.dtype | None = None
    calls: int = 0

    def dtype(self) -> torch.dtype:
        weights = (each for each in self.module.parameters() if each.is_floating_point())
        largest = max(weights, key=torch.Tensor.numel, default=None)
        return torch.float32 if largest is None else largest.dtype

    def work(self) -> tuple[bool, bool, int]:
        """A denoiser comes first, also where few steps make its text encoder do more."""
        layers = (each for each in self.module.modules() if not isinstance(each, torch.nn.Embedding))
        size = sum(weight.numel() for each in layers for weight in each.parameters(recurse=False))
        is_whole = self.first_call is not None
        forward = inspect.getattr_static(type(self.module), "forward")
        is_denoiser = inspect.isfunction(forward) and "timestep" in inspect.signature(forward).parameters
        return has_weights(self.module), is_whole and is_denoiser, size * (self.calls if is_whole else 1)


class Models:
    def __init__(self) -> None:
        self._parents = Parents()
        self._constructions: WeakIdKeyDictionary = WeakIdKeyDictionary()
        self._config_folder: Path | None = None
        # By the outermost module that holds them: the called ones.
        self._called: dict[Module, dict[Module, Model]] = {}

    def watch(self) -> None:
        self._parents.watch()
        sys.addaudithook(self._on_event)
        initialize = Module.__init__

        def new(kind: type[Module], /, *args: Any, **kwargs: Any) -> Module:
            module = object.__new__(kind)
            if not torch.compiler.is_compiling():
                self._constructions[module] = Construction(_copied(args, kwargs), self._config_folder)
            return module

        def init(module: Module, /, *args: Any, **kwargs: Any) -> None:
            initialize(module, *args, **kwargs)
            if not torch.compiler.is_compiling() and module in self._constructions:
                self._constructions[module].is_initialized = True

        # Only `__new__` gets the arguments of every subclass as they were passed.
        for name, method in (("__new__", staticmethod(new)), ("__init__", init)):
            setattr(Module, name, method)

    def note_call(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        core = unwrapped(module)
        top = [each for each in self._parents.ancestors(core) if wrapped_by(each) is None][-1]
        # A loss or a transform may be made anew for each call.
        if top not in self._called and not has_weights(top) and type(top) in map(type, self._called):
            return
        called = self._called.setdefault(top, {})
        if core not in called:
            called[core] = Model(core, self._constructions.get(core), _copied(args, kwargs), _autocast())
        called[core].calls += 1

    def choose(self, wanted: str) -> tuple[Model, list[str]]:
        """Returns the main model, or the one of the class `wanted`, and the names of the others."""
        models = [self._model_in(top, called) for top, called in self._called.items()]
        classes = [class_name(each.module) for each in models]
        named = dict(zip(labels_for(classes) if len(models) > 1 else classes, models, strict=True))
        name = wanted or max(named, key=lambda each: named[each].work())
        if name not in named:
            raise UsageError(f"the script called no model '{name}'; there are {', '.join(named)}")
        return named.pop(name), list(named)

    def _model_in(self, top: Module, called: dict[Module, Model]) -> Model:
        parts = [each for each in called.values() if has_weights(each.module)]
        return called.get(top) or (parts[0] if len(parts) == 1 else Model(top, None))

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and str(arguments[0]).endswith("config.json"):
            file = Path(str(arguments[0]))
            self._config_folder = (
                file.absolute().parent if file.name == "config.json" else self._config_folder
            )


def _copied(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """The script may change its tensors, lists and caches later."""

    def copy(value: Any) -> Any:
        if hasattr(type(value), "get_seq_length") and value.get_seq_length() == 0:
            # transformers' `generate` begins with an empty cache, which the model can make itself.
            return None
        with contextlib.suppress(Exception):
            return value.detach().clone() if type(value) is torch.Tensor else plain(value, "")
        return value

    # Objects stay as they are, also those that a library has registered as containers.
    copied: Arguments = tree_map(
        copy, (args, kwargs), is_leaf=lambda each: type(each) not in (list, tuple, dict)
    )
    return copied


def _autocast() -> torch.dtype | None:
    return next(
        (torch.get_autocast_dtype(each) for each in ("cuda", "cpu") if torch.is_autocast_enabled(each)), None
    )
