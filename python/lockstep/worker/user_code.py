"""Tells the source files whose lines mean something to a user from those of torch, Python and lockstep."""

import functools
import os
import sys
import sysconfig
from pathlib import Path

# These only wrap or rearrange for their caller.
_HELPER_PACKAGES = {"einops", "numpy", "functorch", "optree", "accelerate", "typing_extensions.py"}


def is_installed(file: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


@functools.cache
def is_user_code(file: str) -> bool:
    """Compares whole paths, because a user's folder may have the same name as one of these packages."""
    libraries = [getattr(sys.modules.get(name), "__file__", None) for name in ("torch", "importlib")]
    folders = [Path(__file__).parents[1], *(Path(each).parent for each in libraries if each)]
    return not file.startswith("<") and not any(Path(file).is_relative_to(each) for each in folders)


@functools.cache
def is_model_code(file: str) -> bool:
    """Also leaves out the standard library, small helper packages and compiled code. Import torch first."""
    path = Path(file)
    if is_installed(file):
        return is_user_code(file) and _HELPER_PACKAGES.isdisjoint(path.parts)
    skipped = (sysconfig.get_path("stdlib"), os.environ.get("TORCHINDUCTOR_CACHE_DIR") or os.devnull)
    return is_user_code(file) and not any(map(path.is_relative_to, skipped))
