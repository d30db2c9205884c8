"""Finds the buffers and attributes that a request changes."""

import functools
import sys
import types
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from .digests import digest_tensors

_MAX_OBJECTS = 2_000_000
_MAX_LISTED = 50
_PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device)
_OWN_PACKAGE = __name__.partition(".")[0]


class State:
    """A summary of every value that can be reached from a model, by its shortest path.

    That includes the variables of closures, and the globals and classes of the user's own files.
    """

    def __init__(self, model: object, functions: Sequence[object]) -> None:
        self._values: dict[str, object] = {}
        self._parents: dict[str, str] = {}
        # Holding the objects keeps their ids unique.
        seen: dict[int, object] = {}
        queue = deque([("", model), *((getattr(each, "__name__", "?"), each) for each in functions)])
        while queue and len(seen) < _MAX_OBJECTS:
            path, value = queue.popleft()
            if not isinstance(value, (*_PLAIN, tuple)) and id(value) in seen:
                self._values[path] = None
                continue
            seen[id(value)] = value
            self._values[path] = _summary(value)
            for suffix, child in _children(value):
                # A global's name does not depend on how it was reached.
                name = suffix if suffix[0] not in ".[" else (path + suffix).removeprefix(".")
                self._parents.setdefault(name, path)
                queue.append((name, child))

    def changes_since(self, before: "State") -> list[str]:
        """Lists no path that lies inside another one of the list."""
        paths = self._values | before._values
        changed = {
            path for path in paths if path and self._values.get(path, ...) != before._values.get(path, ...)
        }
        parents = before._parents | self._parents
        return [path for path in paths if path in changed and parents.get(path) not in changed][:_MAX_LISTED]


def _summary(value: object) -> object:
    if isinstance(value, torch.Tensor):
        return digest_tensors([("", value)]) or tuple(value.shape)
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, functools._lru_cache_wrapper):
        return value.cache_info().currsize
    if isinstance(value, torch.Generator):
        return _summary(value.get_state())
    if isinstance(value, dict | list | set | deque):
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
