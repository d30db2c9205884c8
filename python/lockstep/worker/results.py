"""Finds the parts of a module's result, and names them as the reference's parts are named."""

import collections
import dataclasses
import enum
import numbers
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ..tap_key import OUTPUT, TapKey

Path = tuple[str | int, ...]
# Objects are searched no deeper than this, because they may refer to the whole program.
_MAX_OBJECT_DEPTH = 4


@dataclasses.dataclass
class Part:
    tensor: torch.Tensor
    path: Path
    # Its place in `tensors_in(result)`. None for a part that is named by its path.
    position: int | None = None
    # True for a tensor inside an object, such as a KV cache, which each rank may hold a shard of.
    is_in_object: bool = False
    name: str = ""
    # For an entry of a list by sample: its row in the batch.
    row: int | None = None


# A result, with a Part for each tensor and None for what has none.
Tree = Part | list["Tree"] | dict[str, "Tree"] | None


class Result:
    """The tensors of one call's result. For the model's own result, also its arrays, images and numbers."""

    def __init__(self, call: TapKey, value: object, is_output: bool | None = None) -> None:
        self._call = call
        self._is_output = call.module == OUTPUT if is_output is None else is_output
        self._may_rename_keys = True
        self._numbered = 0
        self._expects_numbered = False
        self._open: set[int] = set()
        self.left_out: list[str] = []
        self._tree = self._parse(value, (), 0)
        for part in _parts_of(self._tree):
            is_numbered = part.position is not None
            key = (
                call.result(part.position or 0, self._numbered) if is_numbered else call.with_path(part.path)
            )
            part.name = key.name()

    def parts(self) -> list[Part]:
        """Returns the numbered parts first."""
        return sorted(_parts_of(self._tree), key=lambda part: part.position is None)

    def may_be_sharded(self, part: Part) -> bool:
        """A result that is nothing but an object must be whole, like any other."""
        return part.position is not None or (
            part.is_in_object and (self._numbered > 0 or self._expects_numbered)
        )

    def structure(self) -> Any:
        """Returns the tree as JSON, with the suffix of each part's name. None for a bare tensor."""
        start = len(self._call.name())

        def describe(node: Tree) -> Any:
            if isinstance(node, dict):
                return {key: describe(child) for key, child in node.items()}
            return list(map(describe, node)) if isinstance(node, list) else node and node.name[start:]

        is_bare = isinstance(self._tree, Part) and self._tree.position is not None
        return None if is_bare or not self._tree else describe(self._tree)

    def name_like(self, expected: Any, batch: int, is_other_model: bool) -> None:
        """Renames the parts after `expected`, the structure of the reference's result for one sample."""
        # The keys of a model's own result are part of that result, as the labels of a classifier are.
        self._may_rename_keys = is_other_model or not self._is_output
        self._expects_numbered = any(map(_is_numbered, _suffixes_of(expected)))
        self._match(self._tree, expected, batch, 0)

    def _match(self, node: Tree, expected: Any, batch: int, depth: int) -> None:
        parts, suffixes = list(_parts_of(node)), list(_suffixes_of(expected))
        if (
            isinstance(node, dict)
            and isinstance(expected, dict)
            and (not self._may_rename_keys or _share_a_key(node, expected))
        ):
            for key, child in node.items():
                # A variant may report more than the reference does, such as its own statistics.
                if key not in expected and child and all(part.position is None for part in _parts_of(child)):
                    self.left_out += [f"{part.name} (only in the variant)" for part in _parts_of(child)][:1]
                    node[key] = None
                else:
                    self._match(child, expected.get(key), batch, depth + 1)
        elif isinstance(node, list) and isinstance(expected, list) and len(node) == len(expected):
            for child, wanted in zip(node, expected, strict=True):
                self._match(child, wanted, batch, depth + 1)
        elif isinstance(node, list) and batch > 1 and _is_by_sample(node, expected, batch):
            entries = expected if isinstance(expected, list) else [expected]
            for index, child in enumerate(node):
                for part in _parts_of(child):
                    part.path = (*part.path[:depth], index % len(entries), *part.path[depth + 1 :])
                    part.name = self._call.with_path(part.path).name()
                self._match(child, entries[index % len(entries)], 1, depth + 1)
                for part in _parts_of(child):
                    part.row = index // len(entries)
                    # The reference has all its numbers in one array, with a batch of one.
                    part.tensor = part.tensor if isinstance(expected, list) else part.tensor[None]
        elif isinstance(node, list) and isinstance(expected, list) and self._is_output and depth > 0:
            # The length of a list may vary with the sample, as that of a detector's boxes does.
            for index, child in enumerate(node):
                self._match(child, expected[index] if index < len(expected) else None, batch, depth + 1)
        else:
            self._match_by_position(parts, suffixes, keeps_names=depth == 0)

    def _match_by_position(self, parts: list[Part], suffixes: list[str], keeps_names: bool) -> None:
        """Handles another kind of container, such as a tuple in place of a dict."""
        if len(parts) != len(suffixes):
            numbered = list(filter(_is_numbered, suffixes))
            suffixes = numbered if len(numbered) == sum(part.position is not None for part in parts) else []
            parts = [part for part in parts if part.position is not None]
        for part, suffix in zip(parts, suffixes, strict=False):
            part.name = self._call.name() + suffix
        for part in parts if not suffixes and not keeps_names else ():
            part.name = self._call.with_path(part.path).name()

    def _parse(self, value: object, path: Path, object_depth: int) -> Tree:
        if isinstance(value, torch.Tensor):
            if value.is_meta or value.is_nested:
                self._leave_out(path, "meta tensor" if value.is_meta else "nested tensor", 0)
            if object_depth > 0:
                return Part(value, path, is_in_object=True)
            self._numbered += 1
            return Part(value, path, self._numbered - 1)
        if self._is_output and (tensor := _as_tensor(value)) is not None:
            return Part(tensor, path) if tensor.numel() else None
        if value is None or id(value) in self._open:
            return None
        self._open.add(id(value))
        try:
            return self._parse_container(value, path, object_depth)
        finally:
            self._open.remove(id(value))

    def _parse_container(self, value: object, path: Path, object_depth: int) -> Tree:
        fields = getattr(value, "_fields", None) if isinstance(value, tuple) else None
        if isinstance(value, tuple | list) and fields is None:
            return [self._parse(item, (*path, index), object_depth) for index, item in enumerate(value)]
        depth = object_depth
        if isinstance(value, tuple):
            items = dict(zip(fields or (), value, strict=True))
        elif isinstance(value, Mapping):
            items = dict(value.items())
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            items = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        else:
            depth += 1
            items = _attributes_of(value) if self._is_output and depth <= _MAX_OBJECT_DEPTH else {}
        tree: dict[str, Tree] = {}
        for key, item in items.items():
            # Two keys, such as 1 and "1", may have the same text.
            text = repr(key) if str(key) in tree else str(key)
            tree[text] = self._parse(item, (*path, text), depth)
        if depth > object_depth and not any(_parts_of(tree)):
            self._leave_out(path, type(value).__name__, object_depth)
            return None
        return tree

    def _leave_out(self, path: Path, kind: str, object_depth: int) -> None:
        if self._is_output and object_depth == 0:
            # One entry stands for all those of a list.
            keys = tuple(key for key in path if isinstance(key, str)) or path[:1]
            self.left_out.append(f"{self._call.with_path(keys).name()} ({kind})")


def _as_tensor(value: Any) -> torch.Tensor | None:
    """Converts a NumPy array, a PIL image, a number, or lists of numbers of equal length."""
    numpy, pillow = sys.modules.get("numpy"), sys.modules.get("PIL.Image")
    if numpy and pillow and isinstance(value, pillow.Image):
        value = numpy.asarray(value)
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        is_numeric = value.dtype.kind in "biufc" and value.dtype.char not in "gG"
        native = value.dtype.newbyteorder("=")
        return torch.from_numpy(numpy.array(value, dtype=native, order="C")) if is_numeric else None
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if not isinstance(first, numbers.Real) or not _has_only_numbers(value):
        return None
    try:
        tensor = torch.tensor(value)
        return torch.tensor(value, dtype=torch.float64) if tensor.is_floating_point() else tensor
    except (ValueError, TypeError, RuntimeError, OverflowError):
        return None


def _has_only_numbers(value: object) -> bool:
    return (
        all(map(_has_only_numbers, value))
        if isinstance(value, list | tuple)
        else isinstance(value, numbers.Real)
    )


def _attributes_of(value: object) -> dict[Any, Any]:
    if isinstance(value, collections.deque):
        return dict(enumerate(value))
    # Code and modules hold weights, not results.
    if callable(value) or isinstance(value, enum.Enum | type(sys)):
        return {}
    slots = [name for base in type(value).__mro__ for name in getattr(base, "__slots__", ())]
    return {**{name: getattr(value, name, None) for name in slots}, **getattr(value, "__dict__", {})}


def _parts_of(node: Tree) -> Iterator[Part]:
    if isinstance(node, Part):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _parts_of(child)


def _suffixes_of(node: Any) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _suffixes_of(child)


def _is_numbered(suffix: str) -> bool:
    return not suffix.strip("[]0123456789")


def _share_a_key(node: dict[str, Tree], expected: dict[str, Any]) -> bool:
    return any(child is not None and expected.get(key) is not None for key, child in node.items())


def _is_by_sample(node: list[Tree], expected: Any, batch: int) -> bool:
    if isinstance(expected, list):
        return len(node) == batch * len(expected)
    # Lists of numbers make one array only while they have the same length.
    is_ragged = all(child is None or (isinstance(child, Part) and child.position is None) for child in node)
    return isinstance(expected, str) and len(node) == batch and is_ragged
