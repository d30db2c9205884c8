"""Helpers for the tests of Python models: many cases in one launch, and other releases of diffusers."""

import subprocess
import sys
import tempfile
from pathlib import Path

from conftest import ROOT, write_case

MODELS = Path(__file__).parent / "python_models"
SCRIPTS = Path(__file__).parent / "scripts"
# A `stress` that leaves `--stress` no values to vary.
ONLY_SIZES = {"nan_fill": False, "input_scale": 1, "weight_scale": 1}
RELEASES = ROOT / "build/releases"


def toy(name):
    return f"{MODELS}/toys.py:{name}"


def run_together(run_case, tmp_path_factory, cases, *flags, **env):
    """Runs `cases`, a dict by name, in one launch, because starting Python takes seconds."""
    folder = tmp_path_factory.mktemp("cases")
    for name, case in cases.items():
        write_case(folder, case, name)
    return run_case(folder, *flags, env=env)


def release(package, version):
    """A folder for PYTHONPATH. The release is installed from PyPI on first use."""
    folder = RELEASES / f"{package}-{version}"
    if not folder.exists():
        RELEASES.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=RELEASES) as scratch:
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
            subprocess.run([*install, "--target", f"{scratch}/release", f"{package}=={version}"], check=True)
            Path(scratch, "release").rename(folder)
    return str(folder)


def diffusers_release(version):
    return release("diffusers", version)


def first_tap(combination):
    assert combination["status"] == "diverged", combination["reason"]
    return combination["first_divergence"]["tap"]


def share_compared(combination):
    assert combination["status"] == "pass", (combination["id"], combination["reason"])
    return combination["taps"]["compared"] / sum(combination["taps"].values())
