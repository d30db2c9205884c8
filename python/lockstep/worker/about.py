"""Describes the process that runs a model, for run.json."""

import platform
import sys

import torch

from .channel import Json


def describe_process(package: str, stand_ins: list[str]) -> Json:
    """`package` is the one that defines the model."""
    names = ["torch", "diffusers", "transformers", package]
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in names}
    return {
        "interpreter": sys.executable,
        "version": platform.python_version(),
        "packages": {name: str(version) for name, version in versions.items() if version},
        "backend": str(torch.distributed.get_backend()) if torch.distributed.is_initialized() else "",
        "stand_ins": list(dict.fromkeys(stand_ins)),
    }
