"""Whole generations of a small Wan pipeline in bfloat16: layouts, a step cache and int8 weights."""

import pytest
from conftest import ROOT
from python_cases import MODELS, first_tap, run_together, share_compared

INPUTS = {
    "prompt": {"per_sample": ["a red fox runs in the snow"]},
    "negative_prompt": "blurry",
    "max_sequence_length": 8,
    "num_inference_steps": 20,
    "height": 16,
    "width": 16,
    "num_frames": 3,
}
KNOWN_BUG = ROOT / "cases/known-bugs/wan-cache-ulysses-hang.yaml"
BUDGET = {"psnr": 40}
LOSSY = [
    "first_block_cache",
    "cache_shared_by_branches",
    "cache_never_reset",
    "int8_weights",
    "int8_overflow",
]


def target(name):
    return f"{MODELS}/pipelines.py:{name}"


def case(matrix, model=None, patches=None):
    return {
        "model": {"python": target("smooth_wan"), **(model or {})},
        "inputs": INPUTS,
        "steps": {"module": "transformer", "keep": [0, 12]},
        "patches": patches,
        "matrix": {"dtype": "bfloat16", **matrix},
    }


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    cases = {
        "ulysses": case(
            {"layout": {"ulysses": 2}, "patch": ["none", "late"]},
            patches={"late": {"python": target("late_rotary_fault")}},
        ),
        "cfg": case(
            {"layout": [{"cfg": 2}, {"cfg": 2, "options": {"swap_at": 15}}]},
            model={"parallelize": target("split_guidance")},
        ),
        "lossy": case(
            {"patch": LOSSY},
            patches={name: {"python": target(name), "approximate": BUDGET} for name in LOSSY},
        ),
    }
    return run_together(run_case, tmp_path_factory, cases)


def test_twenty_steps_and_the_vae_pass_under_ulysses_and_cfg(run):
    for combination in (run.one(case="ulysses", patch="none"), run.one(case="cfg", layout={"cfg": 2})):
        assert share_compared(combination) == 1
        assert len(combination["steps"]) == 20


def test_a_late_fault_under_ulysses_is_found_at_its_step(run):
    first = run.one(case="ulysses", patch="late")["first_divergence"]
    assert first["tap"] == "transformer.blocks.0.attn1.to_out.0#25"
    assert (first["step"], first["branch"], first["kind"]) == (12, "cond", "logic")


def test_swapped_guidance_branches_show_at_the_next_steps_inputs(run):
    combination = run.one(case="cfg", layout={"cfg": 2, "options": {"swap_at": 15}})
    assert first_tap(combination) == "transformer.inputs.hidden_states#31"
    assert "(step 15, branch cond)" in combination["reason"]


def test_first_block_cache_is_within_its_budget_unless_the_branches_share_it(run):
    right, wrong = (run.one(case="lossy", patch=name) for name in LOSSY[:2])
    assert right["status"] == "pass", right["reason"]
    assert 0 < right["approximate"]["skipped_calls"] < right["approximate"]["module_calls"]
    assert wrong["first_divergence"]["kind"] == "budget"


def test_a_cache_that_outlives_its_request_is_named(run):
    first = run.one(case="lossy", patch="cache_never_reset")["first_divergence"]
    assert first["kind"] == "state"
    assert any("_state_cache" in name for name in first["changed_state"])


def test_int8_weights_are_within_their_budget_unless_they_overflow(run):
    right, wrong = (run.one(case="lossy", patch=name) for name in LOSSY[3:])
    assert (right["status"], right["approximate"]["skipped_calls"]) == ("pass", 0)
    assert wrong["first_divergence"]["kind"] == "budget"
    assert wrong["approximate"]["modules"][0]["module"] == "transformer.blocks.1.ffn.net.2"


def test_first_block_cache_hangs_under_ulysses_unless_the_ranks_decide_together(run_case):
    known = run_case(KNOWN_BUG, "--only", "*ulysses=2", "--set", "timeout=6")
    hung = known.one(patch="cache")
    assert hung["status"] == "timeout"
    # One rank has skipped the blocks and gathers the result, while the other exchanges heads.
    calls = {rank["call"]["collective"] for rank in hung["hang"]["ranks"]}
    assert calls == {"all_gather_into_tensor", "all_to_all_single"}
    assert "no collective" not in hung["reason"]
    assert hung["hang"]["partings"][-1]["differs"] == "collective"
    assert "agree with the same patch on one rank" in known.one(patch="shared_decision")["reason"]
