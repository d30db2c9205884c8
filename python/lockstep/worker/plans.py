"""Finds the modules and parameters that an entry of a parallel plan names."""

import re

import torch


def modules_matching(model: torch.nn.Module, glob: str) -> list[tuple[str, torch.nn.Module]]:
    pattern = _pattern_of(glob)
    return [(path, module) for path, module in model.named_modules() if pattern.fullmatch(path)]


def parameters_matching(model: torch.nn.Module, glob: str) -> list[str]:
    pattern = _pattern_of(glob)
    return [path for path, _ in model.named_parameters() if pattern.fullmatch(path)]


def _pattern_of(glob: str) -> re.Pattern[str]:
    """In a plan's glob, `*` does not match a dot."""
    return re.compile("[^.]*".join(map(re.escape, glob.split("*"))))
