"""A few of the architectures of `./dev bench zoo` pass, with most of their taps compared."""

import json
import subprocess
import sys

from conftest import BINARY, ROOT, TIMEOUT_SECONDS, environment

from bench.stock.zoo_models import ZOO
from bench.zoo import QUICK, shortfall_of


def test_the_quick_zoo_passes():
    done = subprocess.run(
        [sys.executable, "-m", "bench", "zoo", "--quick", "--json"],
        cwd=ROOT,
        env=environment({"LOCKSTEP_BIN": str(BINARY)}),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    rows = json.loads(done.stdout)["models"]
    assert [row["model"] for row in rows] == list(QUICK)
    assert all(row["passed"] == row["combinations"] >= 3 for row in rows), rows


def test_the_zoo_has_thirty_architectures():
    assert len({model.class_name for model in ZOO.values()}) >= 30


def test_a_pass_with_few_taps_compared_falls_short():
    entry = {"id": "a", "status": "pass", "taps": {"compared": 8, "unaligned": 2}}
    assert shortfall_of(entry) == "a: 80% of the taps were compared"
    assert shortfall_of(entry | {"taps": {"compared": 9, "unaligned": 1}}) is None
