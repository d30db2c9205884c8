"""Notes what a process reads besides its imports, so that `--cache` can tell if that changes.

The names are those of dependency_fingerprint() in runner/check/results/imports.h.
"""

import functools
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .user_code import is_installed

# The rank sets it.
VARIABLE = "LOCKSTEP_NOTES_READS"
_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_WRAPPERS = ("os", "collections.abc", "genericpath", "posixpath", "pathlib", "glob")
_NOT_USERS = ("<", sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))


def _is_called_by_user() -> bool:
    """Asks about the code that called this function's caller."""
    frame = sys._getframe(1)
    while frame.f_back:
        frame = frame.f_back
        if (
            str(frame.f_globals.get("__name__")).removesuffix("._local").removesuffix("._abc")
            not in _WRAPPERS
        ):
            break
    return not frame.f_code.co_filename.startswith(_NOT_USERS) and not is_installed(frame.f_code.co_filename)


class ReadWatcher:
    def __init__(self) -> None:
        self._new: set[str] = set()
        self._seen: set[str] = set()
        # What this process made with `tempfile`. Its contents follow from the rest, and its name is random.
        self._temporary: tuple[str, ...] = ()
        sys.addaudithook(self._on_event)
        self._watch_variables()
        self._watch_tests_for_files()

    def take_new(self) -> set[str]:
        maps = (
            line.split(maxsplit=5)[-1]
            for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
        )
        mapped = {path for path in maps if path.startswith("/") and not path.startswith(_NOT_FILES)}
        found = self._new | {f"mapped:{path}" for path in mapped if not path.endswith(" (deleted)")}
        new = found - self._seen
        self._new, self._seen = set(), self._seen | new
        return {name for name in new if not name.partition(":")[2].startswith(self._temporary)}

    def note_file(self, path: Any) -> None:
        self._on_event("open", (path, "r", os.O_RDONLY))

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("tempfile.mkstemp", "tempfile.mkdtemp"):
            made = os.fsdecode(arguments[0])
            self._temporary += (os.path.abspath(made), os.path.realpath(made))  # noqa: PTH100
        if event == "os.link":
            self.note_file(arguments[0])
        if event not in ("open", "os.listdir", "os.scandir") or isinstance(arguments[0], int):
            return
        given = os.fsdecode(arguments[0] or ".")
        path = os.path.abspath(given)  # noqa: PTH100
        if path.startswith(self._temporary):
            # It may be a link to a lasting file.
            path = os.path.realpath(path)
        if (path.startswith(_NOT_FILES) and not path.startswith("/dev/shm/")) or "__pycache__" in path:
            return
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            return
        # Imports list their folders, in which an unrelated new file changes nothing.
        if (
            event != "open"
            and not _is_called_by_user()
            and (given in sys.path or "importlib" in sys._getframe(1).f_code.co_filename)
        ):
            return
        self._new.add(f"{'read' if event == 'open' else 'listed'}:{path}")
        if not given.startswith("/"):
            self._new.add("folder:")

    def _watch_tests_for_files(self) -> None:
        """`os.path.exists` has no audit event. Libraries test for too many files that come and go."""
        for name in ("stat", "lstat", "readlink", "access"):
            watched = self._watching(getattr(os, name))
            for functions in (
                os.supports_fd,
                os.supports_dir_fd,
                os.supports_follow_symlinks,
                os.supports_effective_ids,
            ):
                if getattr(os, name) in functions:
                    functions.add(watched)
            setattr(os, name, watched)
            # Python 3.10's pathlib keeps its own references.
            if accessor := getattr(sys.modules["pathlib"], "_NormalAccessor", None):
                setattr(accessor, name, staticmethod(watched))

    def _watching(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def watched(path: Any, *arguments: Any, **named: Any) -> Any:
            if _is_called_by_user():
                self.note_file(path)
            return function(path, *arguments, **named)

        return watched

    def _watch_variables(self) -> None:
        environment: Any = type(os.environ)
        read, iterate = environment.__getitem__, environment.__iter__
        # Libraries copy the whole environment, without depending on each variable.
        listed: dict[int, object] = {}

        def watched_names(variables: Any) -> Iterator[Any]:
            listed.clear()
            if _is_called_by_user():
                self._new.add("variables:")
            for name in iterate(variables):
                listed[id(name)] = name
                yield name

        def watched(variables: Any, name: Any) -> Any:
            if listed.pop(id(name), None) is None and isinstance(name, str | bytes):
                self._new.add(f"variable:{os.fsdecode(name)}")
            return read(variables, name)

        environment.__getitem__, environment.__iter__ = watched, watched_names


@functools.cache
def report_mapped_files() -> None:
    """safetensors opens its files in native code, and then maps them with `UntypedStorage.from_file`."""
    storage_class = sys.modules["torch"].UntypedStorage
    from_file = storage_class.from_file

    def reporting(filename: str, *arguments: Any, **named: Any) -> Any:
        sys.audit("open", filename, "r", os.O_RDONLY)
        return from_file(filename, *arguments, **named)

    storage_class.from_file = staticmethod(reporting)
