"""Turns an exception into a full traceback in the log and one line for the combination's reason."""

import sys
import traceback
from pathlib import Path

from .channel import Json

_LONGEST_MESSAGE = 600


class Refusal(Exception):
    """A mistake that the worker found itself, and whose message says it all."""


def report(error: BaseException) -> Json:
    traceback.print_exception(error)
    return {"kind": "error", "reason": " ".join(_reason(error).split())}


def _reason(error: BaseException) -> str:
    if isinstance(error, Refusal):
        return str(error)
    message = f"{type(error).__name__}: {str(error)[:_LONGEST_MESSAGE]}"
    if isinstance(error, ModuleNotFoundError):
        message += f" in {sys.executable}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_the_users(frame.filename)]
    places = [f"{Path(each.filename).name}:{each.lineno} in {each.name}: {each.line}" for each in frames[-2:]]
    return " | ".join([message, *reversed(places)])


def _is_the_users(file: str) -> bool:
    return not file.startswith("<") and not {"torch", "importlib", __package__} & set(Path(file).parent.parts)
