"""Names the tensors among a step's arguments, and replaces some of them for the time of one call."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class StepArguments:
    def __init__(self, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        # The class's, because a library's hook replaces the instance's with one that takes anything.
        parameters = list(inspect.signature(type(module).forward).parameters.values())[1:]
        names = [each.name for each in parameters if each.kind in _POSITIONAL][: len(args)]
        self._positional = names + [f"arg{index}" for index in range(len(names), len(args))]
        given = dict(zip(self._positional, args, strict=True)) | kwargs
        # In the order of the signature, so that the first tensor does not depend on how it is passed.
        order = self._positional + [each.name for each in parameters if each.name in kwargs]
        self.by_name = {name: given[name] for name in order} | given
        self._undo: list[Callable[[], object]] = []

    def tensors(self) -> dict[str, torch.Tensor]:
        return dict(_tensors_in(self.by_name, ""))

    def replace(self, substitutes: dict[str, torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Returns the arguments for the call. Call restore() after it."""
        kwargs = dict(self._replaced(self.by_name, "", substitutes))
        return tuple(kwargs.pop(name) for name in self._positional), kwargs

    def restore(self) -> None:
        while self._undo:
            self._undo.pop()()

    def _replaced(self, value: Any, name: str, substitutes: dict[str, torch.Tensor]) -> Any:
        if isinstance(value, torch.Tensor):
            if name in substitutes:
                self._pass_on_writes(value, substitutes[name])
            return substitutes.get(name, value)
        items = dict(_items_of(value))
        new = {key: self._replaced(item, _joined(name, key), substitutes) for key, item in items.items()}
        changed = [key for key in items if new[key] is not items[key]]
        if isinstance(value, tuple):
            return getattr(value, "_make", type(value))(new.values()) if changed else value
        # The module may add to a list or a mapping, such as a cache, so it must get the caller's own.
        for key in changed:
            self._swap(value, key, new[key])
        return value

    def _swap(self, container: Any, key: object, substitute: object) -> None:
        original, container[key] = container[key], substitute

        def swap_back() -> None:
            if dict(_items_of(container)).get(key) is substitute:
                container[key] = original

        self._undo.append(swap_back)

    def _pass_on_writes(self, original: torch.Tensor, substitute: torch.Tensor) -> None:
        """A module may write into an argument, as into a preallocated cache."""
        before = substitute.clone()
        self._undo.append(
            lambda: substitute.allclose(before, 0, 0, equal_nan=True) or original.copy_(substitute)
        )


def _items_of(value: object) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, tuple | list):
        yield from enumerate(value)


def _joined(name: str, key: object) -> str:
    return f"{name}.{key}" if name else str(key)


def _tensors_in(value: object, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    if (
        isinstance(value, torch.Tensor)
        and value.layout == torch.strided
        and not (value.is_meta or value.is_nested)
    ):
        yield name, value
    for key, item in _items_of(value):
        yield from _tensors_in(item, _joined(name, key))
