"""Finds the modules that an entry of a parallel plan names."""

import re

import torch


def modules_matching(model: torch.nn.Module, glob: str) -> list[tuple[str, torch.nn.Module]]:
    """In a plan's glob, `*` does not match a dot."""
    pattern = re.compile("[^.]*".join(map(re.escape, glob.split("*"))))
    return [(path, module) for path, module in model.named_modules() if pattern.fullmatch(path)]
