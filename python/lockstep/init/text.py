"""Writes the values of a case as YAML. The script's environment need not have a library for that."""

import math
import os
import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z0-9_]+)*")
_KEYWORDS = {"true", "false", "yes", "no", "on", "off", "null", "y", "n"}
_WIDTH = 110


class NeedsCommand(Exception):
    """Says why a case cannot build the model from its class."""


def plain(value: object, place: str) -> Any:
    """Returns a copy of `value` as a case would pass it on. `place` names it in a NeedsCommand."""
    if value is None or type(value) in (bool, str):
        return value
    # NumPy's floats are floats too. An infinity would not survive the way to the worker, which is JSON.
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if type(value) is int and abs(value) < 2**63:
        return value
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return [plain(each, place) for each in value]
    if isinstance(value, Mapping) and all(type(key) is str for key in value):
        return {key: plain(each, place) for key, each in value.items()}
    kind = repr(value) if isinstance(value, float) else f"an object of type {type(value).__name__}"
    raise NeedsCommand(f"{place} has {kind}, which a case cannot hold")


def flow(value: object) -> str:
    if isinstance(value, str):
        return value if _WORD.fullmatch(value) and value.lower() not in _KEYWORDS else _quoted(value)
    if isinstance(value, list):
        return f"[{', '.join(map(flow, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(each)}" for key, each in value.items()) + "}"
    if isinstance(value, float):
        # Some parsers read 1e-05 as text.
        return repr(value) if "." in repr(value) else repr(value).replace("e", ".0e")
    return "null" if value is None else str(value).lower()


def entries(values: Mapping[str, object], indent: int = 2) -> list[str]:
    return [f"{' ' * indent}{flow(key)}: {flow(value)}" for key, value in values.items()]


def comment(text: str, indent: int = 0) -> list[str]:
    start = " " * indent + "# "
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return [start + line for line in textwrap.wrap(printable, _WIDTH - len(start), break_long_words=False)]


def literal(path: object) -> str:
    """A case expands `${NAME}` in paths and in the words of a command."""
    return str(path).replace("${", "$${")


def search_path(folders: Iterable[object]) -> dict[str, object]:
    """Returns the `env` of a model that imports from these folders."""
    joined = os.pathsep.join(dict.fromkeys(map(literal, folders)))
    return {"env": {"PYTHONPATH": joined}} if joined else {}


def _quoted(text: str) -> str:
    letters = (
        "\\" + each if each in '"\\' else each if each.isprintable() else f"\\U{ord(each):08x}"
        for each in text
    )
    return f'"{"".join(letters)}"'
