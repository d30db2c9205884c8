"""The checks of the bundle on a real GPU, with this build. One GPU is enough."""

import subprocess
import sys

import pytest
from conftest import BINARY, ROOT, environment
from gpu import needs_gpu

sys.path.append(str(ROOT))
from bench.gpu.checks import CHECKS


@needs_gpu
@pytest.mark.parametrize("name", [each.name for each in CHECKS if not each.name.endswith("-tests")])
def test_a_check_passes(name, tmp_path):
    command = [sys.executable, "-m", "bench.gpu", "--only", name, "--out", tmp_path]
    env = environment({"LOCKSTEP_BIN": str(BINARY)})
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    if f"skipped: {name}" in done.stdout:
        pytest.skip(done.stdout)
