"""Notes what a process reads besides its imports, so that `--cache` can tell if that changes.

The names are those of dependency_fingerprint() in runner/check/results/imports.h.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# The rank sets it.
VARIABLE = "LOCKSTEP_NOTES_READS"
_NOT_FILES = ("/proc/", "/sys/", "/dev/")


class ReadWatcher:
    def __init__(self) -> None:
        self._new: set[str] = set()
        self._seen: set[str] = set()
        self._written: set[str] = set()
        self._is_paused = False
        sys.addaudithook(self._on_event)
        self._watch_variables()

    def take_new(self) -> set[str]:
        self._is_paused = True
        maps = (
            line.split(maxsplit=5)[-1]
            for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
        )
        self._is_paused = False
        mapped = {path for path in maps if path.startswith("/") and not path.startswith(_NOT_FILES)}
        found = self._new | {f"mapped:{path}" for path in mapped if not path.endswith(" (deleted)")}
        new = {name for name in found - self._seen if name.partition(":")[2] not in self._written}
        self._new, self._seen = set(), self._seen | new
        return new

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if (
            event not in ("open", "os.listdir", "os.scandir")
            or self._is_paused
            or isinstance(arguments[0], int)
        ):
            return
        given = os.fsdecode(arguments[0] or ".")
        path = os.path.abspath(given)  # noqa: PTH100
        if path.startswith(_NOT_FILES) or "__pycache__" in path:
            return
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC):
            self._written.add(path)
            return
        # Imports list their folders, in which an unrelated new file changes nothing.
        if event != "open" and (given in sys.path or "importlib" in sys._getframe(1).f_code.co_filename):
            return
        self._new.add(f"{'read' if event == 'open' else 'listed'}:{path}")
        if not given.startswith("/"):
            self._new.add("folder:")

    def _watch_variables(self) -> None:
        environment: Any = type(os.environ)
        read, iterate = environment.__getitem__, environment.__iter__
        # A copy of the whole environment does not depend on each variable.
        listed: dict[int, object] = {}

        def watched_names(variables: Any) -> Iterator[Any]:
            listed.clear()
            for name in iterate(variables):
                listed[id(name)] = name
                yield name

        def watched(variables: Any, name: Any) -> Any:
            if listed.pop(id(name), None) is None and isinstance(name, str | bytes):
                self._new.add(f"variable:{os.fsdecode(name)}")
            return read(variables, name)

        environment.__getitem__, environment.__iter__ = watched, watched_names
