"""Lists the files on which this process's imports depend, so that `--resume` can tell if they change."""

import contextlib
import gc
import math
import os
import site
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from . import reads


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """For importing torch, whose many objects would slow every later collection, and the exit."""
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if collects:
            gc.enable()


class ImportWatcher:
    """An import finder that finds nothing. It notes which modules are looked for, and when."""

    def __init__(self) -> None:
        self._began = time.time()
        self._searches: dict[str, float] = {}
        self._counts = (0, 0)
        self._seen: set[str] = set()
        self._folders: set[str] = set()
        self._reads = reads.ReadWatcher() if reads.VARIABLE in os.environ else None
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, _path: object = None, _target: object = None) -> None:
        self._searches[name] = time.time()

    def take_new(self) -> dict[str, bool]:
        """Returns the paths that no earlier call returned, and whether each was modified after its import."""
        found = self._take_imports()
        for name in self._reads.take_new() if self._reads else ():
            kind, _, file = name.partition(":")
            if not _is_compiled_kernel(file):
                # A file that changes while it is in use may have been read before that.
                is_file = kind in ("read", "mapped") and os.path.isfile(file)  # noqa: PTH113
                found[name] = is_file and self._began < _modified_at(file) <= time.time()
        return found

    def _take_imports(self) -> dict[str, bool]:
        counts = (len(sys.modules), len(self._searches))
        if counts == self._counts:
            return {}
        self._counts = counts
        paths: dict[str, bool] = {}
        for name, file in (*_module_files(), *self._search_paths()):
            if file in self._seen:
                continue
            self._seen.add(file)
            modified = _modified_at(file)
            is_stale = self._searches.get(name, math.inf) < modified <= time.time()
            if is_stale or not self._is_generated(file, modified):
                paths[str(Path(file).absolute())] = is_stale
            elif self._reads:
                # It may also be a user's file in the temporary folder, edited during the run.
                self._reads.note_file(file)
        return paths

    def _is_generated(self, file: str, modified: float) -> bool:
        """Generated code, such as a compiled kernel, follows from other files and may be gone next time."""
        is_temporary = modified >= self._began and file.startswith(tempfile.gettempdir() + "/")
        return is_temporary or _is_compiled_kernel(file)

    def _search_paths(self) -> Iterator[tuple[str, str]]:
        """Yields the files that decide what an import finds, including those that do not exist yet."""
        packages = {name for name in list(self._searches) if "." not in name} - sys.stdlib_module_names
        for folder in map(str, [*sys.path, site.getusersitepackages()]):
            for name in packages:
                yield name, f"{folder or '.'}/{name}.py"
                yield name, f"{folder or '.'}/{name}/__init__.py"
            if folder not in self._folders:
                self._folders.add(folder)
                # The entry may be a zip file, and a .pth file may point to an editable install.
                yield "", folder
                with contextlib.suppress(OSError):
                    yield from (("", str(file)) for file in Path(folder).glob("*.pth"))


def _is_compiled_kernel(file: str) -> bool:
    caches = (os.environ.get("TORCHINDUCTOR_CACHE_DIR"), os.environ.get("TRITON_CACHE_DIR"))
    return "/.triton/" in file or any(cache and file.startswith(cache) for cache in caches)


def _modified_at(file: str) -> float:
    try:
        return os.stat(file).st_mtime  # noqa: PTH116
    except (OSError, ValueError):
        return 0


def _module_files() -> Iterator[tuple[str, str]]:
    for name, module in list(sys.modules.items()):
        # A plain attribute access would make a lazy module load itself.
        with contextlib.suppress(AttributeError):
            if isinstance(file := object.__getattribute__(module, "__dict__").get("__file__"), str):
                yield name, file
