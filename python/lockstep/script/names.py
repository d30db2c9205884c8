"""Names the modules of a program as it calls them.

A model is an outermost module that is called, or the one that holds several such. Taps are named from it, and
with several models they start with its class name. The first tap needs a name before that number is known.
So the reference's first run takes its first model for the only one, and runs again if ModelFinder disagrees.
All other runs get the reference's list of models.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..tap_key import module_name, output_name
from ..worker.channel import Json
from ..worker.intercept import is_compiled
from ..worker.module_paths import WRAPPED
from .parents import Parents

Module = torch.nn.Module
_DATA_PARALLEL = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)


@dataclass(frozen=True)
class Place:
    """Where a module is. A wrapper has the same place as the module in it."""

    path: str
    # The name of its taps.
    name: str
    # The name of its model's result, or "" if it is in no model.
    output: str = ""


def wrapped_by(module: Module) -> Module | None:
    """Returns the module inside a wrapper such as DDP's or torch.compile's."""
    names = ("module",) if isinstance(module, _DATA_PARALLEL) else WRAPPED
    return next((module._modules[name] for name in names if name in module._modules), None)


def unwrapped(module: Module) -> Module:
    inner = wrapped_by(module)
    return module if inner is None else unwrapped(inner)


def has_weights(module: Module) -> bool:
    return next(module.parameters(), None) is not None


def class_name(module: Module) -> str:
    """FSDP2 gives a module a subclass of its own class."""
    kind = type(module)
    return kind.__bases__[-1].__name__ if hasattr(kind, "_get_fsdp_state") else kind.__name__


def labels_for(classes: list[str]) -> list[str]:
    """Returns the text with which the taps of each model start."""
    numbered = _Numbering()
    return [""] if len(classes) == 1 else [numbered(name) for name in classes]


class _Numbering:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def __call__(self, name: str) -> str:
        self._counts[name] += 1
        return name if self._counts[name] == 1 else f"{name}_{self._counts[name]}"


class ModuleNames:
    def __init__(
        self, classes: list[str] | None, parents: Parents, on_model: Callable[[Module], None]
    ) -> None:
        """`classes` are those of the reference's models, if they are known."""
        self._parents = parents
        self._on_model = on_model
        self._places: WeakIdKeyDictionary = WeakIdKeyDictionary()
        # The models that no module has been found for yet. None stands for any class.
        self._open: list[tuple[str | None, str]] = [(None, "")]
        self._numbered = _Numbering()
        if classes is not None:
            self._open = list(zip(classes, labels_for(classes), strict=True))
        for name in classes or ():
            self._numbered(name)
        # The paths of the compiled modules, inside which nothing is tapped.
        self.compiled: set[str] = set()
        self.taken: set[str] = set()

    def known(self, module: Module) -> Place | None:
        place: Place | None = self._places.get(module)
        return place

    def add_model(self, model: Module, label: str) -> None:
        self._add(model, Place(label, output_name(label), output_name(label)))
        self._on_model(model)

    def add_inner(self, module: Module, caller: Module, place: Place) -> Place:
        """Names a module that `caller` has got since it was named, or does not hold as a submodule."""
        self._add(caller, place)
        return self.known(module) or self._add_by_class(module, place.path)

    def add_outermost(self, module: Module) -> Place | None:
        """Returns None for a module around a model, if the reference has no such wrapper."""
        core = unwrapped(module)
        if (place := self.known(core)) is not None:
            return self._add(module, place)
        for candidate in self._parents.ancestors(core):
            if (index := self._open_index(candidate)) is not None:
                self.add_model(module if candidate is core else candidate, self._open.pop(index)[1])
                return self.known(module) or self._add(module, self._places[core])
        if any(self._open_index(each) is not None or self._is_model(each) for each in core.modules()):
            return None
        # A patch or a layout may build the only model from another class.
        if [label for _, label in self._open] == [""] and has_weights(core):
            self.add_model(module, self._open.pop()[1])
            return self.known(module)
        return self._add_by_class(module, "")

    def paths_in(self, model: Module) -> dict[Module, str]:
        place = self._places[model]
        return {each: path for each, path in self._walk(model, place.path, set()) if wrapped_by(each) is None}

    def _is_model(self, module: Module) -> bool:
        place = self.known(module)
        return place is not None and place.name == place.output

    def _open_index(self, module: Module) -> int | None:
        name = class_name(module)
        return next((index for index, (wanted, _) in enumerate(self._open) if wanted == name), None)

    def _add_by_class(self, module: Module, parent: str) -> Place:
        path = _joined(parent, class_name(unwrapped(module)))
        # One without weights may be made anew for each call.
        path = self._numbered(path) if has_weights(module) else path
        place = self._add(module, Place(path, module_name(path)))
        if has_weights(module):
            self._on_model(module)
        return place

    def _add(self, module: Module, place: Place) -> Place:
        for each, path in self._walk(module, place.path, set()):
            self._places.setdefault(
                each, place if path == place.path else Place(path, module_name(path), place.output)
            )
            self.taken.add(path)
            if is_compiled(each):
                self.compiled.add(path)
        return place

    def _walk(self, module: Module, path: str, seen: set[int]) -> Iterator[tuple[Module, str]]:
        if id(module) in seen:
            return
        seen.add(id(module))
        yield module, path
        if (inner := wrapped_by(module)) is not None:
            yield from self._walk(inner, path, seen)
            return
        children = {name: child for name, child in module._modules.items() if child is not None}
        names = [self._parents.first_name(unwrapped(child)) for child in children.values()]
        if not all(name.isdigit() for name in (*names, *children)) or len(set(names)) < len(names):
            names = list(children)
        for name, child in zip(names, children.values(), strict=True):
            yield from self._walk(child, _joined(path, name), seen)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


class ModelFinder:
    """Works out a program's models from its outermost calls."""

    def __init__(self, parents: Parents) -> None:
        self._parents = parents
        # A number for each module, as an id may be used again.
        self._numbers: WeakIdKeyDictionary = WeakIdKeyDictionary()
        self._classes: list[str] = []
        # By the number of an outermost module: its own and those of its ancestors.
        self._chains: dict[int, list[int]] = {}
        self._with_weights: set[int] = set()

    def note_outermost(self, module: Module) -> None:
        core = unwrapped(module)
        if (number := self._number(core)) in self._chains:
            return
        ancestors = self._parents.ancestors(core)
        self._chains[number] = [self._number(each) for each in ancestors if wrapped_by(each) is None]
        if has_weights(core):
            self._with_weights.add(number)

    def models(self) -> list[Json]:
        """A loss or a transform is no model beside one that has weights."""
        by_top: dict[int, list[list[int]]] = {}
        for chain in self._chains.values():
            by_top.setdefault(chain[-1], []).append(chain)
        groups = [each for each in by_top.values() if any(chain[0] in self._with_weights for chain in each)]
        models = [
            next(number for number in chains[0] if all(number in chain for chain in chains))
            for chains in groups or by_top.values()
        ]
        return [{"class": self._classes[each], "is_called": each in self._chains} for each in models]

    def has_one_model_called_whole(self) -> bool:
        tops = {self._chains[number][-1] for number in self._with_weights}
        return sum(chain[-1] in tops for chain in self._chains.values()) == 1

    def _number(self, module: Module) -> int:
        if module not in self._numbers:
            self._numbers[module] = len(self._classes)
            self._classes.append(class_name(module))
        number: int = self._numbers[module]
        return number
