"""The `compile` patch: applies torch.compile to modules or methods, and checks that compiled code ran."""

import functools
import os
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .failure import UsageError
from .globs import glob_pattern

# The recompile limit: high enough for every block to have its own shapes at every batch size.
_MAX_GRAPHS = 1 << 16


class CompiledRegions:
    """Compiles the given entries: globs of module paths, with `:method` for a method other than `forward`."""

    def __init__(self, model: torch.nn.Module, entries: list[str]) -> None:
        # The modules inside a compiled `forward`, and those that a compiled method may call.
        self.inside: set[torch.nn.Module] = set()
        self.maybe_inside: set[torch.nn.Module] = set()
        self._graph_runs = 0
        # By entry: the regions that it names, or the compiled regions that contain them.
        self._regions: dict[str, set[str]] = {}
        self._called: set[str] = set()
        if not entries:
            return
        chosen = {entry: _methods_named(model, entry) for entry in entries}
        _set_up_compiler()
        # One object for all regions, so that blocks of one class and shape share a graph.
        self._backend = self._inductor
        wanted = {each for methods in chosen.values() for each in methods}
        # Outermost first, and `forward` before a module's other methods.
        for path, method in sorted(wanted, key=lambda each: (each[0], each[1] != "forward", each[1])):
            self._compile(model.get_submodule(path), path, method)
        for entry, methods in chosen.items():
            self._regions[entry] = {_region_of(path, method, wanted) for path, method in methods}

    def check_used(self) -> None:
        """Raises if the forward that just ran called none of an entry's regions."""
        for entry, regions in self._regions.items():
            if not regions & self._called:
                raise UsageError(f"the forward never called what '{entry}' in 'compile' names")

    def _inductor(self, graph: torch.fx.GraphModule, inputs: list[torch.Tensor]) -> Callable[..., Any]:
        compiled = torch._dynamo.lookup_backend("inductor")(graph, inputs)

        def counted(*arguments: Any) -> Any:
            self._graph_runs += 1
            return compiled(*arguments)

        return counted

    def _compile(self, module: torch.nn.Module, path: str, method: str) -> None:
        if module in self.inside:
            return
        region = f"{path}:{method}"
        eager: Callable[..., Any] = getattr(module, method)
        # A graph break would leave an unknown part of the region uncompiled, so it is an error.
        compiled: Callable[..., Any] = torch.compile(
            eager, backend=self._backend, fullgraph=True, dynamic=False
        )

        # `wraps` copies the attributes by which `lockstep gate` recognises compiled code.
        @functools.wraps(compiled)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            if torch.compiler.is_compiling():
                return eager(*arguments, **keywords)
            before = self._graph_runs
            result = compiled(*arguments, **keywords)
            if self._graph_runs == before:
                raise UsageError(
                    f"{region} ran no compiled code: it has no operators, or the compiler is turned off"
                )
            self._called.add(region)
            return result

        setattr(module, method, checked)
        (self.inside if method == "forward" else self.maybe_inside).update(set(module.modules()) - {module})


def _methods_named(model: torch.nn.Module, entry: str) -> list[tuple[str, str]]:
    glob, _, method = entry.partition(":")
    method = method or "forward"
    pattern = glob_pattern(glob, re.DOTALL)
    # Only an empty glob names the model itself.
    matched = [each for each in model.named_modules() if pattern.fullmatch(each[0]) and (each[0] or not glob)]
    if not matched:
        raise UsageError(f"'{entry}' in 'compile' matches no module")
    found = [(path, method) for path, module in matched if _has_method(module, method)]
    if not found:
        raise UsageError(f"no module that '{entry}' in 'compile' matches has a method '{method}'")
    return found


def _has_method(module: torch.nn.Module, method: str) -> bool:
    # A ModuleList has only the base class's `forward`, which raises.
    if method == "forward" and type(module).forward is torch.nn.Module.forward:
        return "forward" in vars(module)
    found = getattr(module, method, None)
    return callable(found) and not isinstance(found, torch.nn.Module)


def _region_of(path: str, method: str, wanted: set[tuple[str, str]]) -> str:
    """Returns the outermost compiled `forward` that contains the method, or else the method itself."""
    parts = path.split(".") if path else []
    for outer in (".".join(parts[:count]) for count in range(len(parts) + 1)):
        if (outer, "forward") in wanted:
            return f"{outer}:forward"
    return f"{path}:{method}"


def _set_up_compiler() -> None:
    # A conda environment that was not activated has its compiler beside the interpreter.
    beside = shutil.which("g++", path=Path(sys.executable).parent)
    if beside is not None:
        os.environ.setdefault("CXX", beside)
    # Imported late, because it is slow.
    from torch._dynamo import config as dynamo
    from torch._inductor import config as inductor

    dynamo.suppress_errors = False
    limit = "recompile_limit" if hasattr(dynamo, "recompile_limit") else "cache_size_limit"  # Before 2.7.
    for name in (limit, f"accumulated_{limit}"):
        setattr(dynamo, name, _MAX_GRAPHS)
    # A pool of compiling processes could outlive the worker.
    inductor.compile_threads = 1
