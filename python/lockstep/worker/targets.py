"""Resolves a case's `package.module:name` or `file.py:name` to the class or function."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from functools import partial, update_wrapper
from pathlib import Path
from types import ModuleType
from typing import Any

from .failure import UsageError

_files: dict[Path, ModuleType] = {}


def resolve(target: str) -> Callable[..., Any]:
    source, _, name = target.rpartition(":")
    found: Any = _import_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    for part in name.split("."):
        try:
            found = getattr(found, part)
        except AttributeError as error:
            version = getattr(sys.modules.get(source), "__version__", "")
            raise UsageError(f"{source} {version} has no '{name}'") from error
    if not callable(found):
        raise UsageError(f"{target} is a {type(found).__name__}, not a class or function")
    function: Callable[..., Any] = found
    return function


def resolve_patch(target: str, options: dict[str, Any]) -> Callable[..., Any]:
    """Returns a function of the model alone."""
    function = resolve(target)
    if not options:
        return function
    signature = inspect.signature(function)
    try:
        # The first names a misspelled keyword, where the second would miss the right one.
        signature.bind_partial(None, **options)
        signature.bind(None, **options)
    except TypeError as error:
        name = target.rpartition(":")[2]
        raise UsageError(f"the patch's 'options' do not fit {name}{signature}: {error}") from error
    return update_wrapper(partial(function, **options), function, updated=())


def _import_file(file: Path) -> ModuleType:
    if file in _files:
        return _files[file]
    # As with a script, the file can import the files next to it.
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    # Use the file's own name if that is free, so that other files which import it get the same module.
    name = file.stem
    if getattr(sys.modules.get(name), "__file__", None) == str(file):
        return sys.modules[name]
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise UsageError(f"{file} cannot be imported")
    module = _files[file] = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
