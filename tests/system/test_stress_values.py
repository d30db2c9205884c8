"""`--stress`: the NaN fill, and scaled inputs and weights."""

import json

import h5py
import numpy as np
import pytest
from conftest import Run, example_case, write_case
from python_cases import MODELS, first_tap

SOURCE = MODELS / "stressed.py"
# The patch, the variation that finds it, and where.
FAULTS = [
    ("empty_buffer", "stress-nan", "attn"),
    ("half_variance", "stress-inputs-x1024", "norm"),
    ("plain_exp", "stress-weights-x2", "attn"),
]
SCRIPT = """
import sys, torch, stressed
torch.manual_seed(0)
stressed.Block(reads_empty=len(sys.argv) > 1)(torch.randn(1, 9, 32))
"""


def block(**keys):
    return {"model": {"python": f"{SOURCE}:Block"}, "inputs": {"x": {"shape": ["batch", 9, 32]}}} | keys


@pytest.fixture(scope="module")
def run(lockstep, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("values")
    patches = {name: {"python": f"{SOURCE}:{name}", "unverifiable": True} for name, _, _ in FAULTS}
    cases = {
        "block": block(patches=patches, matrix={"dtype": "float16", "patch": ["none", *patches]}),
        "unwritten": block(
            model={"python": f"{SOURCE}:Block", "config": {"reads_empty": True}},
            stress={"input_scale": 1, "weight_scale": 1},
        ),
        "family": example_case(matrix={"batch": 2, "dtype": "float16", "layout": {"ring": 2}}, store="all"),
    }
    files = [write_case(scratch, case, name) for name, case in cases.items()]
    result = lockstep("run", *files, "--stress", 1, "--out", scratch / "run")
    return Run(result.code, result.stdout, result.stderr, scratch, scratch / "run")


def stored(run, combination, path):
    with h5py.File(run.folder / combination["activations"]) as file:
        return np.array(file[f"samples/0/{path}"])


@pytest.mark.parametrize(("patch", "preset", "tap"), FAULTS)
def test_a_fault_that_the_case_misses_is_found(run, patch, preset, tap):
    assert run.one(case="block", patch=patch, preset="default")["status"] == "pass"
    assert first_tap(run.one(case="block", patch=patch, preset=preset)) == tap
    assert run.one(case="block", patch="none", preset=preset)["status"] == "pass"


def test_a_size_written_as_a_number_varies_with_the_nan_fill(run):
    assert "x[1] 7" in run.stderr
    assert "uninitialised memory" in run.one(case="block", patch="empty_buffer", preset="stress-1")["reason"]


def test_a_reference_that_reads_uninitialised_memory_is_an_error(run):
    assert run.one(case="unwritten", preset="default")["status"] == "pass"
    combination = run.one(case="unwritten", preset="stress-nan")
    assert combination["status"] == "error"
    assert "the reference reads uninitialised memory" in combination["reason"]


def test_a_built_in_family_is_scaled_and_skips_what_overflows_its_reference(run):
    cells = {each["preset"]: each for each in run.select(case="family")}
    assert "the reference overflows" in cells["stress-weights-x8"]["reason"]
    assert {name: each["status"] for name, each in cells.items() if each["status"] != "pass"} == {
        "stress-weights-x8": "skipped"
    }
    # The first linear, whose weight and bias both double.
    plain, doubled = (stored(run, cells[name], "taps/img_in") for name in ("default", "stress-weights-x2"))
    np.testing.assert_allclose(doubled, 2 * plain, rtol=0, atol=1e-6)


def test_the_keys_apply_to_a_function_and_own_weights_and_allow_any_operator(run_case):
    run = run_case(
        {
            "model": {"python": f"{SOURCE}:Probe", "weights": "own"},
            "inputs": f"{SOURCE}:probe_inputs",
            "stress": {"nan_fill": True, "input_scale": 10, "weight_scale": 3},
            "numerics": {"deterministic": False},
            "store": "all",
        }
    )
    assert run.code == 0, run.output
    expected = [[10, 10], [1, 1], [1, 1], [3, 6], [3, 4], [5, 0], [1, 1]]
    assert stored(run, run.one(), "taps/output").tolist() == [expected]


def test_explain_keeps_the_scale_when_it_reruns(lockstep, run):
    combination = run.one(case="block", patch="half_variance", preset="stress-inputs-x1024")
    result = lockstep("explain", run.folder, combination["id"], "--json", "--steps", "replay")
    assert result.code == 0, result.output
    assert json.loads(result.stdout)["replay"]["sources"][0]["taps"] == ["norm"]


def test_a_command_gets_the_nan_fill(run_case):
    case = {
        "model": {"command": ["python", "-c", SCRIPT], "folder": str(MODELS)},
        "patches": {"unwritten": {"args": ["empty"]}},
        "matrix": {"patch": "unwritten"},
    }
    run = run_case(case, "--only", "*preset=stress-nan*")
    assert first_tap(run.one()) == "attn"
    assert "uninitialised memory" in run.one()["reason"]
