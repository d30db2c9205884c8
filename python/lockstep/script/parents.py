"""Remembers where modules were registered, because a module does not know its parent."""

import weakref

import torch

Module = torch.nn.Module


class Parents:
    """Keeps no module alive. It misses those that were copied or unpickled."""

    def __init__(self) -> None:
        # By the id of a module: its parents and its name in each, the earliest first.
        self._places: dict[int, list[tuple[weakref.ref[Module], str]]] = {}

    def watch(self) -> None:
        torch.nn.modules.module.register_module_module_registration_hook(self._note)

    def ancestors(self, module: Module) -> list[Module]:
        """Returns the module, its parent, and so on."""
        chain = [module]
        while (parent := self._parent_of(chain[-1])) is not None and all(parent is not up for up in chain):
            chain.append(parent)
        return chain

    def first_name(self, module: Module) -> str:
        """A slice of a list of layers numbers them from 0 again."""
        places = self._places.get(id(module))
        return places[0][1] if places else ""

    def _parent_of(self, module: Module) -> Module | None:
        parents = (parent() for parent, _ in self._places.get(id(module), ()))
        return next((each for each in parents if each is not None and _holds(each, module)), None)

    def _note(self, parent: Module, name: str, child: Module | None) -> None:
        if child is None or torch.compiler.is_compiling():
            return
        if id(child) not in self._places:
            weakref.finalize(child, self._places.pop, id(child), None)
        # A forward may slice a list of layers every time.
        first, *later = self._places.setdefault(id(child), []) or [(weakref.ref(parent), name)]
        alive = [place for place in later if place[0]() is not None]
        self._places[id(child)] = [first, *alive, (weakref.ref(parent), name)]


def _holds(parent: Module, module: Module) -> bool:
    return any(child is module for child in parent._modules.values())
