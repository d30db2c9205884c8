"""`steps`, `approximate` and leaked state, on a small sampler. test_pipeline_loops.py has real pipelines."""

import json

import h5py
import numpy as np
import pytest
from diffusers_oracle import read_tensor
from python_cases import MODELS, SCRIPTS, first_tap, run_together, share_compared

FILE = MODELS / "loops.py"
LOOSE = {"relative_error": 0.5}
ENGINES = ["other_rounding", "one_batch", "uncond_first", "micro_batches", "loop_for_each_sample"]
# By patch: the first tap that diverges, with its step and branch.
FAULTS = {
    "bad_update": ("denoiser.inputs.x#15", 7, "0"),
    "bad_guidance": ("denoiser.inputs.x#9", 4, "0"),
    "bad_timestep": ("denoiser.inputs.timestep#9", 4, "0"),
    "bad_step_count": ("denoiser.inputs.x#19", 9, "0"),
    "bad_late_block": ("denoiser.block.down#16", 7, "1"),
    "bad_text_cache": ("denoiser.block.up#3", 1, "0"),
    "bad_last_update": ("decoder", None, None),
}


def case(patches, config=None, model="Sampler", budget=None, matrix=None, **more):
    extra = {"approximate": budget} if budget else {}
    # A cache needs steps that resemble each other.
    config = {"sharpness": 0.3} if budget else config
    return {
        "model": {"python": f"{FILE}:{model}", "config": config or {}, "parallelize": f"{FILE}:parallelize"},
        "inputs": {"x": {"shape": ["batch", 8, 16]}, "prompt": {"shape": ["batch", 4, 16]}},
        "steps": "denoiser",
        "patches": {name: {"python": f"{FILE}:{name}", **extra} for name in patches},
        "matrix": {"batch": 2, "patch": patches, **(matrix or {})},
        **more,
    }


HALF = {"dtype": "bfloat16"}
CFG_FAULT = {"cfg": 2, "options": {"input_scale": 1.000003}}
CASES = {
    "engines": case(ENGINES, matrix=HALF),
    "layouts": case(["other_rounding"], matrix=HALF | {"layout": [{"cfg": 2}, {"sp": 2}, {"dp": 2}]}),
    "faults": case(list(FAULTS)),
    "half": case(["bad_half_timestep"], matrix=HALF),
    "long": case(
        ["other_rounding", "bad_half_guidance"],
        {"steps": 150, "sharpness": 0.3},
        matrix=HALF | {"batch": 1},
        taps=["decoder"],
        check={"float32_twin": False, "warm_up": False},
    ),
    "slight": case(["other_rounding"], matrix={"layout": [CFG_FAULT]}),
    "jitter": case(["one_batch", "bad_update"], check={"noise": "jitter"}),
    "growing": case(["other_rounding", "bad_update"], {"steps": 60, "gain": 3}, taps=["decoder"]),
    "memory": case(["rounded_memory"], model="WithMemory"),
    "kept": case(
        ["other_rounding", "bad_late_block"],
        steps={"module": "denoiser", "keep": [0, "3-4"]},
        store="all",
        check={"noise": "jitter"},
        matrix={"layout": [{}, {"cfg": 2}], "exclude": [{"patch": "bad_late_block", "layout": {"cfg": 2}}]},
    ),
    "no_module": case(["other_rounding"], steps="unet"),
    "no_step": case(["other_rounding"], steps={"module": "denoiser", "keep": [10]}),
    "lossy": case(
        ["cache", "reused_velocity", "coarse_weights", "cache_never_reset", "cache_never_used"],
        budget=LOOSE,
        store="all",
    ),
    "unused_half": case(
        ["cache_never_used", "cache_never_used_with_other_rounding"], budget=LOOSE, matrix=HALF
    ),
    "lossy_batched": case(
        ["one_batch", "coarse_weights_in_one_batch"],
        budget=LOOSE,
        matrix={"batch": [1, 2], "patch": "coarse_weights_in_one_batch"},
        reference={"patch": "one_batch"},
    ),
    "psnr": case(["cache"], budget=LOOSE | {"psnr": 80}),
    "lossy_layout": case(["cache", "cache_by_rank"], budget=LOOSE, matrix={"layout": {"sp": 2}}),
    "tie": case(
        ["skip_at_a_tie", "tie_with_other_rounding", "bad_threshold"],
        matrix={"batch": 1, "patch": ["tie_with_other_rounding", "bad_threshold"]},
        reference={"patch": "skip_at_a_tie"},
    ),
    "state": case(["stale_buffer", "stale_global"]),
    "script": {
        "model": {"command": ["python", str(SCRIPTS / "sample_loop.py")]},
        "steps": "output",
        "patches": {"late": {"args": ["--other-rounding", "--wrong-step", 20]}},
        "matrix": {"patch": "late"},
    },
}


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    return run_together(run_case, tmp_path_factory, CASES)


def taps_in(run, file, sample=0):
    with h5py.File(run.folder / file) as opened:
        return {name: read_tensor(values) for name, values in opened[f"samples/{sample}/taps"].items()}


@pytest.mark.parametrize("patch", ENGINES)
def test_a_correct_engine_passes_at_every_step(run, patch):
    combination = run.one(case="engines", patch=patch)
    assert share_compared(combination) == 1
    assert [each["step"] for each in combination["steps"]] == list(range(10))
    assert all(0 < each["noise"] < 0.1 and not each["diverged"] for each in combination["steps"])


def test_branches_in_another_order_are_compared_with_their_own_calls(run):
    assert run.one(case="engines", patch="uncond_first")["noise_ratio"] < 3


@pytest.mark.parametrize("axis", ["cfg", "sp", "dp"])
def test_ranks_that_share_out_branches_tokens_or_samples_pass(run, axis):
    assert share_compared(run.one(case="layouts", layout={axis: 2})) == 1


@pytest.mark.parametrize("patch", FAULTS)
def test_a_fault_is_reported_with_its_step_and_branch(run, patch):
    combination = run.one(case="faults", patch=patch)
    first = combination["first_divergence"]
    assert (first_tap(combination), first["step"], first["branch"]) == FAULTS[patch]
    assert first["kind"] == "logic"
    assert "#" not in combination["reason"]
    assert next((each["step"] for each in combination["steps"] if each["diverged"]), None) == first["step"]


def test_messages_name_the_step_and_the_branch(run):
    reason = run.one(case="faults", patch="bad_update")["reason"]
    assert reason.startswith("denoiser.inputs.x (step 7, branch 0) diverges")
    assert "scheduler" in reason


def test_replacing_an_input_hides_no_fault_in_it(run):
    assert first_tap(run.one(case="half")).startswith("denoiser.time")
    assert first_tap(run.one(case="slight")) == "denoiser.inputs.x#2"


def test_the_rounding_that_latents_gather_in_a_long_loop_hides_no_fault(run):
    assert share_compared(run.one(case="long", patch="other_rounding")) == 1
    assert first_tap(run.one(case="long", patch="bad_half_guidance")).startswith("denoiser.inputs.x#")


def test_jitter_measures_the_noise_of_each_step(run):
    assert share_compared(run.one(case="jitter", patch="one_batch")) == 1
    assert first_tap(run.one(case="jitter", patch="bad_update")) == "denoiser.inputs.x#15"


def test_a_loop_that_magnifies_errors_outside_the_module_has_a_verdict_at_its_last_steps(run):
    assert share_compared(run.one(case="growing", patch="other_rounding")) == 1
    assert run.one(case="growing", patch="bad_update")["first_divergence"]["step"] == 57


def test_a_step_may_write_into_its_arguments(run):
    combination = run.one(case="memory")
    assert share_compared(combination) == 1
    assert combination["basis"]["noise"]["jitter"] == 0


def test_keep_stores_inner_taps_of_the_chosen_steps_only(run):
    for layout in ({}, {"cfg": 2}):
        combination = run.one(case="kept", patch="other_rounding", layout=layout)
        assert share_compared(combination) == 1
    names = taps_in(run, combination["reference"])
    heads = {name.removeprefix("denoiser.head") for name in names if name.startswith("denoiser.head")}
    assert heads == {"", "#2", "#7", "#8", "#9", "#10"}
    assert first_tap(run.one(case="kept", patch="bad_late_block")) == "denoiser#16"


@pytest.mark.parametrize(
    ("name", "message"),
    [("no_module", "'steps' is 'unet', but the model calls no such"), ("no_step", "the loop has 10 steps")],
)
def test_steps_that_the_model_lacks_are_an_error(run, name, message):
    assert run.one(case=name)["status"] == "error"
    assert message in run.one(case=name)["reason"]


def test_a_threshold_in_python_may_flip_at_a_near_tie(run):
    combination = run.one(case="tie", patch="tie_with_other_rounding")
    assert share_compared(combination) == 1
    assert combination["basis"]["flipped"] > 0
    assert first_tap(run.one(case="tie", patch="bad_threshold")).startswith("denoiser.block")


def test_a_script_has_steps_too(run):
    combination = run.one(case="script")
    assert first_tap(combination) == "model.inputs.x#22"
    assert combination["taps"]["inconclusive"] == 0


def test_the_figures_of_an_approximate_patch_are_those_of_its_worst_sample(run):
    combination = run.one(case="lossy", patch="cache")
    assert combination["status"] == "pass", combination["reason"]
    figures = []
    for sample in (0, 1):
        ours, theirs = (
            np.asarray(taps_in(run, combination[file], sample)["output"], dtype=float).ravel()
            for file in ("reference", "activations")
        )
        norm, error = np.linalg.norm, theirs - ours
        psnr = 10 * np.log10(np.ptp(ours) ** 2 / np.mean(error**2))
        figures.append((norm(error) / norm(ours), ours @ theirs / norm(ours) / norm(theirs), psnr))
    errors, cosines, psnrs = zip(*figures, strict=True)
    found = combination["approximate"]
    assert (found["relative_error"], found["cosine"], found["psnr"]) == pytest.approx(
        (max(errors), min(cosines), min(psnrs))
    )


def test_skipped_calls_are_counted_and_placed_in_their_steps(run):
    # Three of ten steps skip two branches of two linears, or of the denoiser and its five modules.
    for patch, skipped in (("cache", 3 * 2 * 2), ("reused_velocity", 3 * 2 * 6)):
        combination = run.one(case="lossy", patch=patch)
        assert (combination["approximate"]["skipped_calls"], combination["status"]) == (skipped, "pass")
        assert combination["approximate"]["module_calls"] == 3 + 10 * 2 * 6
        assert [each["step"] for each in combination["steps"] if each["missing_taps"]] == [2, 5, 8]
    errors = [each["result_error"] for each in run.one(case="lossy", patch="cache")["steps"]]
    assert max(errors[:2]) < 1e-5 < 0.01 < errors[2]


def test_only_modules_that_add_error_themselves_are_listed(run):
    modules = run.one(case="lossy", patch="coarse_weights")["approximate"]["modules"]
    assert [each["module"] for each in modules] == ["denoiser.head", "denoiser.block.up"]
    skipped = run.one(case="lossy", patch="reused_velocity")["approximate"]["modules"]
    assert [each["module"] for each in skipped] == ["denoiser"]


def test_with_batched_branches_the_error_by_step_does_not_depend_on_the_batch(run):
    errors = [[step["result_error"] for step in each["steps"]] for each in run.select(case="lossy_batched")]
    assert errors[1] == pytest.approx(errors[0], rel=1e-3)


def test_every_limit_of_a_budget_counts(run):
    combination = run.one(case="psnr")
    assert (first_tap(combination), combination["first_divergence"]["kind"]) == ("output", "budget")
    assert "is under the budget of 80 dB" in combination["reason"]


def test_a_cache_that_never_skips_is_an_error_even_if_it_rounds_differently(run):
    for combination in (run.one(case="lossy", patch="cache_never_used"), *run.select(case="unused_half")):
        assert combination["status"] == "error"
        assert "never took effect" in combination["reason"]


def test_under_a_layout_a_lossy_patch_must_agree_with_itself_on_one_rank(run, lockstep):
    assert "agree with the same patch on one rank" in run.one(case="lossy_layout", patch="cache")["reason"]
    wrong = run.one(case="lossy_layout", patch="cache_by_rank")
    assert wrong["approximate"]["relative_error"] < LOOSE["relative_error"]
    assert (first_tap(wrong), wrong["against_one_rank"]) == ("denoiser.block.up#3", True)
    explained = lockstep("explain", run.folder, wrong["id"], "--steps", "where", "--json")
    assert json.loads(explained.stdout)["where"]


def test_replay_blames_a_steps_input_and_not_the_module_that_takes_it(run, lockstep):
    wrong = run.one(case="faults", patch="bad_update")
    explained = json.loads(lockstep("explain", run.folder, wrong["id"], "--steps", "replay", "--json").stdout)
    modules = {tap.partition("#")[0] for each in explained["replay"]["sources"] for tap in each["taps"]}
    assert "denoiser.inputs.x" in modules
    assert not any(name.startswith("denoiser.block") for name in modules)


@pytest.mark.parametrize(
    ("name", "patch", "changed"),
    [
        ("state", "stale_buffer", "first_text"),
        ("state", "stale_global", "loops.TEXTS_BY_SHAPE"),
        ("lossy", "cache_never_reset", "state"),
    ],
)
def test_state_that_leaks_between_requests_is_named(run, lockstep, name, patch, changed):
    combination = run.one(case=name, patch=patch)
    first = combination["first_divergence"]
    assert (combination["status"], first["kind"]) == ("diverged", "state")
    assert len(first["changed_state"]) == 1
    assert first["changed_state"][0].endswith(changed)
    explained = lockstep("explain", run.folder, combination["id"], "--stored")
    assert f"    {first['changed_state'][0]}\n" in explained.stdout
