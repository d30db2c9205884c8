"""Writes Python values as YAML. JSON would do, except that it has no infinity."""

import json
import math
import numbers
import os
import sys
from collections.abc import Mapping

from .program import LockstepError


def to_yaml(value: object, where: str, gap: str = " ") -> str:
    """`where` names the value in an error. `gap` separates a mapping's entries."""
    if value is None or isinstance(value, bool | str):
        # Always quoted, so that "1e3" and "no" stay text.
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, os.PathLike):
        return to_yaml(os.fsdecode(value), where)
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real):
        if math.isnan(value):
            raise LockstepError(f"{where} is NaN, which a case cannot hold")
        return repr(float(value)).replace("inf", ".inf")
    if isinstance(value, Mapping):
        entries = (
            f"{to_yaml(str(key), where)}: {to_yaml(each, f'{where}[{key!r}]', gap)}"
            for key, each in value.items()
        )
        return "{" + f",{gap}".join(entries) + "}"
    if isinstance(value, list | tuple | range):
        return "[" + ", ".join(to_yaml(each, f"{where}[{i}]", gap) for i, each in enumerate(value)) + "]"
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].dtype):
        return to_yaml(str(value).removeprefix("torch."), where)
    advice = 'name a class or function as "file.py:Name", and put a tensor in a file'
    raise LockstepError(f"{where} has the type {type(value).__name__}, which a case cannot hold; {advice}")
