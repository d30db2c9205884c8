"""`--stress` skips a variation only if the model rejects its inputs, and hides no other failure."""

import json

import pytest
from conftest import Run, example_case, write_case
from python_cases import MODELS, ONLY_SIZES

FAILING = f"{MODELS}/failing.py"
SKIPPED = {"value": "ValueError: ten only", "shape": "must match the size"}
ERRORS = {
    "type": "TypeError",
    "cuda": "CUDA error: an illegal memory access",
    "accelerator": "AcceleratorError",
    "subclass": "UnicodeError",
    "os": "OSError",
    "disk": "RuntimeError: No space left on device",
    "hook": "ValueError: unreadable",
    "memory": "out of host memory; try",
    "allocator": "out of host memory; try",
    "gpu_memory": "out of GPU memory; try",
}


def ten_only(failure):
    return {
        "model": {"python": f"{FAILING}:TenTokensOnly", "config": {"failure": failure}},
        "dims": {"text": 10},
        "inputs": {"x": {"shape": ["batch", "text", 4]}},
        "matrix": {"batch": 2},
        "stress": ONLY_SIZES,
    }


@pytest.fixture(scope="module")
def run(lockstep, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("skips")

    own = {"presets": {"long-stress-1": {"dims": {"text": 20}}}}
    own["matrix"] = {"batch": 2, "preset": "long-stress-1"}
    cases = {
        **{failure: ten_only(failure) for failure in SKIPPED | ERRORS},
        "building": ten_only("building"),
        "raises": ten_only("value") | own,
        "fixed": example_case(
            presets={"stress-1": {"config": {"num_layers": 1}}},
            matrix={"batch": 2, "preset": "stress-1"},
            expect={"match": {"batch": 2}},
            stress=ONLY_SIZES,
        ),
    }
    files = [write_case(scratch, case, name) for name, case in cases.items()]
    result = lockstep("run", *files, "--stress", 1, "--out", scratch / "run")
    return Run(result.code, result.stdout, result.stderr, scratch, scratch / "run")


@pytest.mark.parametrize("failure", SKIPPED)
def test_a_variation_is_skipped_if_the_forward_rejects_its_inputs(run, failure):
    combination = run.one(case=failure, preset="stress-1")
    assert combination["status"] == "skipped"
    assert SKIPPED[failure] in combination["reason"]


@pytest.mark.parametrize("failure", ERRORS)
def test_any_other_failure_of_the_forward_is_an_error(run, failure):
    combination = run.one(case=failure, preset="stress-1")
    assert combination["status"] == "error"
    assert ERRORS[failure] in combination["reason"]


def test_the_summary_says_if_every_variation_of_sizes_was_skipped(run):
    assert run.stdout.count("--stress did not test other sizes") == len(SKIPPED)


def test_a_value_error_outside_the_forward_is_an_error(run):
    assert run.one(case="building", preset="stress-1")["status"] == "error"


def test_a_full_disk_in_the_worker_stops_the_sweep_and_leaves_the_run_pending(lockstep, tmp_path):
    case = write_case(tmp_path, ten_only("full_disk"), "full")
    result = lockstep("run", case, "--stress", 1, "--out", tmp_path / "run")
    run = Run(result.code, result.stdout, result.stderr, case, tmp_path / "run")
    assert run.code == 3
    assert "No space left on device" in run.report["stopped"]
    assert run.one(preset="stress-1")["status"] == "not_run"


def test_a_models_error_does_not_stop_the_sweep(run):
    assert run.report["stopped"] is None
    assert "not_run" not in run.statuses.values()
    assert {run.one(case=failure, preset="default")["status"] for failure in SKIPPED | ERRORS} == {"pass"}


def test_errors_in_variations_exit_3_and_skips_do_not(lockstep, tmp_path):
    for failures, code in ((["type", "cuda", "accelerator", "os"], 3), (SKIPPED, 0)):
        files = [write_case(tmp_path, ten_only(failure), failure) for failure in failures]
        result = lockstep("run", *files, "--stress", 1, "--out", tmp_path / f"run-{code}")
        assert result.code == code, result.output


def test_a_users_preset_named_like_a_variation_is_treated_as_any_other(run):
    assert run.one(case="raises", preset="long-stress-1")["status"] == "error"
    assert run.one(case="fixed", preset="stress-1")["status"] == "xpass"


def test_a_case_with_an_error_is_not_dropped_when_selecting_variations(lockstep, tmp_path):
    good = example_case(matrix={"batch": 2}, stress=ONLY_SIZES)
    broken = example_case(matrix={"batch": 2})
    broken["model"]["config"]["num_layerz"] = 2
    files = [write_case(tmp_path, good, "good"), write_case(tmp_path, broken, "broken")]

    refused = lockstep("plan", *files, "--stress", 1, "--only", "*stress*")
    assert refused.code == 2
    assert "num_layerz" in refused.stderr
    planned = lockstep("plan", *files, "--stress", 1, "--only", "good/*stress*", "--json")
    assert [each["preset"] for each in json.loads(planned.stdout)["combinations"]] == ["stress-1"]
