"""Finds the buffers and attributes that a request changes."""

import functools
import sys
import types
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from .digests import digest_tensors

_MAX_OBJECTS = 2_000_000
_MAX_LISTED = 50
_MAX_DEPTH = 4
_PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device)
_OWN_PACKAGE = __name__.partition(".")[0]


@dataclass(frozen=True)
class _Entry:
    path: str
    value: object
    summary: object
    # By the text that each adds to the path.
    children: dict[str, object]


class State:
    """A summary of every object that can be reached from a model, each with its shortest path.

    That includes the variables of closures, and the globals and classes of the user's own files.
    """

    def __init__(self, model: object, functions: Sequence[object]) -> None:
        # By id, which stays unique because an entry holds its object.
        self._entries: dict[int, _Entry] = {}
        queue = deque([("", model), *((getattr(each, "__name__", "?"), each) for each in functions)])
        while queue and len(self._entries) < _MAX_OBJECTS:
            path, value = queue.popleft()
            if id(value) not in self._entries:
                entry = self._entries[id(value)] = _Entry(
                    path, value, _summary(value), dict(_children(value))
                )
                queue.extend((_joined(path, key), child) for key, child in entry.children.items())

    def changes(self) -> list[str]:
        """Returns the paths of what has changed since. A list or a mapping counts as one."""
        changed = []
        for entry in self._entries.values():
            now = dict(_children(entry.value))
            keys = [
                key
                for key in entry.children | now
                if key not in now
                or key not in entry.children
                or not self._is_same(entry.children[key], now[key])
            ]
            if entry.summary != _summary(entry.value) or (
                keys and isinstance(entry.value, dict | list | deque)
            ):
                changed.append(entry.path)
            else:
                changed += [_joined(entry.path, key) for key in keys]
        return list(dict.fromkeys(changed))[:_MAX_LISTED]

    def _is_same(self, old: object, new: object, depth: int = 0) -> bool:
        """A reset may put an equal object in place of the old one."""
        if old is new or id(old) not in self._entries or depth > _MAX_DEPTH:
            return True
        entry, children = self._entries[id(old)], dict(_children(new))
        if (
            type(old) is not type(new)
            or entry.summary != _summary(new)
            or entry.children.keys() != children.keys()
        ):
            return False
        return all(self._is_same(entry.children[key], children[key], depth + 1) for key in children)


def _joined(path: str, key: str) -> str:
    """A global's name does not depend on how it was reached."""
    return (path + key).removeprefix(".") if key[0] in ".[" else key


def _summary(value: object) -> object:
    if isinstance(value, torch.Tensor):
        return digest_tensors([("", value)]) or tuple(value.shape)
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, functools._lru_cache_wrapper):
        return value.cache_info().currsize
    if isinstance(value, torch.Generator):
        return _summary(value.get_state())
    if isinstance(value, set):
        return len(value)
    numpy = sys.modules.get("numpy")
    return hash(value.tobytes()) if numpy and isinstance(value, numpy.ndarray) else None


def _children(value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        yield from ((f"[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple | deque):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, functools.partial):
        yield from ((".func", value.func), (".args", value.args), (".keywords", value.keywords))
    elif isinstance(value, types.MethodType):
        yield from ((".__self__", value.__self__), (".__func__", value.__func__))
    elif isinstance(value, types.FunctionType):
        yield from _variables_of(value)
    elif isinstance(value, type | types.ModuleType):
        if _is_users(sys.modules.get(value.__module__) if isinstance(value, type) else value):
            public = ((key, item) for key, item in vars(value).items() if not key.startswith("__"))
            yield from ((f"{value.__name__}.{key}", item) for key, item in public)
    elif not isinstance(value, (*_PLAIN, torch.Tensor)) and not _is_own(type(value).__module__):
        yield from _attributes_of(value)


def _attributes_of(value: object) -> Iterator[tuple[str, object]]:
    attributes = dict(getattr(value, "__dict__", {}))
    if isinstance(value, torch.nn.Module):
        for table in ("_modules", "_buffers", "_parameters"):
            attributes |= attributes.pop(table, {})
        # The names of the buffers are enough.
        attributes.pop("_non_persistent_buffers_set", None)
    yield from ((f".{key}", item) for key, item in attributes.items())
    yield ".__class__", type(value)


def _variables_of(function: types.FunctionType) -> Iterator[tuple[str, object]]:
    if _is_own(function.__module__ or ""):
        return
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield f".{name}", cell.cell_contents
        except ValueError:
            continue
    yield from ((f".{key}", item) for key, item in vars(function).items())
    yield from ((".__defaults__", function.__defaults__), (".__kwdefaults__", function.__kwdefaults__))
    yield ".__globals__", sys.modules.get(function.__module__)


def _is_own(module: str) -> bool:
    return module.partition(".")[0] == _OWN_PACKAGE


def _is_users(module: object) -> bool:
    """False for Python's own modules and installed packages, whose caches are too many to list."""
    file = getattr(module, "__file__", None)
    if not file or _is_own(getattr(module, "__name__", "")):
        return False
    return not {"site-packages", "dist-packages"} & set(Path(file).parts) and not any(
        Path(file).is_relative_to(Path(prefix, "lib")) for prefix in (sys.base_prefix, sys.prefix)
    )
