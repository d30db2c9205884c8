"""The planted faults: the quick verdicts benchmark, and cells in which a fault can't act."""

import json
import re
import subprocess
import sys

import pytest
from conftest import BINARY, ROOT, environment, example_case, write_case

sys.path.append(str(ROOT))
from bench.corpus import FAULTS
from bench.verdict_tally import LOCKSTEP, WITHOUT_TWIN, Trial, tally


@pytest.fixture(scope="module")
def quick():
    command = [sys.executable, "-m", "bench", "verdicts", "--quick", "--json"]
    env = environment({"LOCKSTEP_BIN": str(BINARY)})
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_every_fault_is_caught_and_located_in_every_dtype_in_which_it_acts(quick):
    found = {row["fault"]: (row["runs"], row["caught"], row["located"]) for row in quick["faults"]}
    assert found == {name: (len(fault.dtypes),) * 3 for name, fault in FAULTS.items()}


def test_only_lockstep_catches_all_without_a_false_alarm(quick):
    rows = {row["rule"]: row for row in quick["rules"] if row["dtype"] == "bfloat16"}
    flawless = [
        rule for rule, row in rows.items() if row["logic_caught"] == row["logic"] and not row["false_alarms"]
    ]
    assert flawless == [LOCKSTEP]
    assert rows[LOCKSTEP]["correct"] >= 20
    assert rows[WITHOUT_TWIN]["false_alarms"] == 0


@pytest.mark.parametrize(
    ("fault", "found", "broken"),
    [(None, "a", []), ("sample_leak", None, []), ("sample_leak", "b", []), (None, None, ["c/d: crashed"])],
    ids=["false alarm", "miss", "wrong module", "no verdict"],
)
def test_a_wrong_verdict_fails_the_benchmark(fault, found, broken):
    trial = Trial("c/d", "small", "float32", FAULTS.get(fault), fault and "a", {LOCKSTEP: found}, 1.0)
    result = tally([trial], broken)
    assert (result["target_met"], len(result["shortfalls"])) == (False, 1)


@pytest.mark.parametrize(
    "file", ["runner/spec/cases/fault_list.h", "docs/faults.md", "schemas/case.schema.json"]
)
def test_the_same_faults_are_listed_everywhere(file):
    assert set(re.findall(r"\bfault\.([a-z_]+)", (ROOT / file).read_text())) == set(FAULTS)


@pytest.mark.parametrize(
    ("fault", "matrix", "need"),
    [
        ("ring_unweighted", {"layout": {"ulysses": 2}}, "a layout with ring"),
        ("positions_restart", {"layout": {"tp": 2}}, "a layout with ring, ulysses or sp"),
        ("sample_leak", {"batch": 1}, "two samples on one rank"),
        ("sample_leak", {"batch": 2, "layout": {"dp": 2}}, "two samples on one rank"),
        ("half_accumulator", {"dtype": "float32"}, "half precision"),
    ],
)
def test_a_cell_that_gives_a_fault_nothing_to_act_on_is_skipped(lockstep, tmp_path, fault, matrix, need):
    file = write_case(tmp_path, example_case(matrix={"patch": f"fault.{fault}"} | matrix))
    (cell,) = json.loads(lockstep("plan", file, "--json").stdout)["combinations"]
    assert cell["skipped"] == f"patch fault.{fault} needs {need}"
