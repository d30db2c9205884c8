"""Verdicts on Python models whose results, ties, state and noise are not those of a plain transformer."""

import json

import pytest
from python_cases import MODELS, first_tap, run_together, share_compared

FILE = MODELS / "ordinary.py"
PADDED = {
    "dims": {"text": {"size": 8, "lengths": [3, 6]}},
    "inputs": {"x": {"shape": ["batch", "text", 32]}, "mask": {"shape": ["batch", "text"], "mask": "text"}},
}
UNFIT_PADDING = {"placements": {"output": {"padded_axis": 2}}}


def case(patches, config=None, model="Net", tokens=8, keys=None, matrix=None, **more):
    return {
        "model": {"python": f"{FILE}:{model}", "config": config or {}, **(keys or {})},
        "inputs": {"x": {"shape": ["batch", tokens, 32]}},
        "patches": {name: {"python": f"{FILE}:{name}"} for name in patches if name != "none"},
        "matrix": {"batch": 2, "patch": patches, **(matrix or {})},
        **more,
    }


def ending(name, *patches, **more):
    return case(["in_two_sums", *patches], {"ending": name}, **more)


HALF, TRIM = {"dtype": "bfloat16"}, {"padding": ["keep", "trim"]}
CASES = {
    "dict": ending("dict", "keys_reversed", "bad_swapped_keys", "bad_renamed_keys"),
    "ignored": case(["bad_swapped_keys"], {"ending": "dict"}, check={"ignore": ["output[mean]"]}),
    "parts": ending("parts", "bad_cache", "bad_images", "bad_no_images"),
    "array": case(["numpy_rounding", "does_nothing"], {"ending": "array"}),
    "sharded_cache": case(
        ["none"],
        {"ending": "parts"},
        keys={"parallelize": f"{FILE}:shard_the_cache"},
        matrix={"layout": {"tp": 2}},
    ),
    "by_sample": ending("by_sample"),
    "ragged_lists": ending("ragged_lists", tokens=32),
    "longest": ending("longest", "bad_doubled", tokens=32),
    "one_label": case(["bad_first_labels"], {"ending": "one_label"}, matrix=HALF),
    "length": ending("length", matrix={"padding": "trim"}, **PADDED),
    "wide": case(["returns_float64"]),
    "first_sample": case(["none"], {"ending": "first_sample"}),
    "state": ending("state", "bad_batch_first"),
    "scaled_mask": ending("scaled_mask", "bad_doubled"),
    "penalised": ending("penalised", "bad_no_penalty", tokens=64),
    "squeezed": ending("squeezed"),
    "shifted": ending("shifted", "bad_lost_token", matrix=TRIM, **PADDED),
    "downsampled": ending("downsampled", matrix=TRIM, **PADDED),
    "guided": ending("guided", "bad_interleaved"),
    "loss": ending("loss", "bad_loss"),
    "contrastive": ending("contrastive", "bad_no_negatives"),
    "contrastive_alone": case(["none"], {"ending": "contrastive"}, matrix={"batch": 1}, samples=2),
    "with_contrastive": ending("with_contrastive", "bad_no_negatives"),
    "quantised": ending("quantised", "bad_overflow", tokens=64, matrix=HALF),
    "upsampled": ending("upsampled", "bad_reciprocal"),
    "flat_gate": ending("flat_gate", tokens=64, matrix=HALF),
    "rating": ending("rating", matrix=HALF, samples=8),
    "buckets": ending("buckets", tokens=64, matrix=HALF),
    "summary": case(["in_two_sums", "bad_real_tokens"], model="WithSummary", matrix=TRIM, **PADDED),
    "prefix": case(["in_two_sums", "bad_prefix_of_first_sample"], model="WithPrefix", **PADDED),
    "cached": case(["cached_positions"]),
    "banned": ending("banned"),
    "labels": ending("labels", "bad_second_best", tokens=512, matrix=HALF),
    "experts": case(
        ["in_two_sums", "bad_routing", "bad_last_token", "bad_fast_path"],
        model="Experts",
        tokens=64,
        matrix=HALF,
    ),
    "timestep": case(["in_two_sums", "bad_half_kernel"], {"timestep": True}, matrix=HALF),
    "no_oracle": case(["in_two_sums", "bad_slightly", "bad_one_token"], {"float32_only": True}),
    "plain": case(["bad_stale", "bad_first_request", "bad_slightly", "same_maths", "new_weights"]),
    "cold": case(["bad_first_request"], check={"warm_up": False}),
    "left": case(["bad_real_tokens"], model="LeftPadded", **PADDED),
    "left_stated": case(
        ["bad_real_tokens"], model="LeftMasked", keys={"placements": {"*": {"padded_axis": 1}}}, **PADDED
    ),
    "upcast": case(["in_two_sums", "bad_no_upcast"], model="with_upcast", tokens=256, matrix=HALF),
    "prompts": case(["bad_stale"], inputs=f"{FILE}:fixed_prompts"),
    "unfit": case(["none"], keys=UNFIT_PADDING, **PADDED),
    "fsdp": case(["none"], keys={"parallelize": f"{FILE}:fsdp_in_bfloat16"}, matrix={"layout": {"dp": 2}}),
    "sharded": case(
        ["none"],
        {"ending": "labels"},
        keys={"parallelize": f"{FILE}:bad_bias_on_every_rank"},
        matrix={"layout": {"tp": 2}},
    ),
}


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    return run_together(run_case, tmp_path_factory, CASES)


@pytest.mark.parametrize("name", [name for name, each in CASES.items() if "in_two_sums" in each["patches"]])
def test_a_correct_rewrite_passes_with_every_tap_compared(run, name):
    combinations = run.select(case=name, patch="in_two_sums")
    assert [share_compared(each) for each in combinations] == [1] * max(len(combinations), 1)


@pytest.mark.parametrize(
    ("name", "patch", "tap"),
    [
        ("dict", "bad_swapped_keys", "output[0]"),
        ("longest", "bad_doubled", "output"),
        ("one_label", "bad_first_labels", "output"),
        ("first_sample", "none", "output"),
        ("state", "bad_batch_first", "output"),
        ("scaled_mask", "bad_doubled", "output"),
        ("penalised", "bad_no_penalty", "output"),
        ("ignored", "bad_swapped_keys", "output[1]"),
        ("parts", "bad_cache", "output[cache.layers.0.keys]"),
        ("parts", "bad_images", "output[images.0]"),
        ("parts", "bad_no_images", "output[images.0]"),
        ("shifted", "bad_lost_token", "output"),
        ("guided", "bad_interleaved", "output"),
        ("loss", "bad_loss", "output[0]"),
        ("contrastive", "bad_no_negatives", "output"),
        ("with_contrastive", "bad_no_negatives", "output[1]"),
        ("quantised", "bad_overflow", "output"),
        ("upsampled", "bad_reciprocal", "output"),
        ("summary", "bad_real_tokens", "first"),
        ("prefix", "bad_prefix_of_first_sample", "first"),
        ("labels", "bad_second_best", "output"),
        ("experts", "bad_routing", "last"),
        ("experts", "bad_last_token", "last"),
        ("timestep", "bad_half_kernel", "last"),
        ("no_oracle", "bad_slightly", "last"),
        ("plain", "bad_stale", "first"),
        ("plain", "bad_first_request", "output"),
        ("cold", "bad_first_request", "first"),
        ("left", "bad_real_tokens", "first"),
        ("left_stated", "bad_real_tokens", "first"),
        ("upcast", "bad_no_upcast", "output"),
        ("prompts", "bad_stale", "first"),
        ("sharded", "none", "last"),
    ],
)
def test_a_fault_is_found_where_it_is(run, name, patch, tap):
    assert {first_tap(each) for each in run.select(case=name, patch=patch)} == {tap}


def test_ties_excuse_no_fault_that_interception_turns_off(run):
    assert run.one(case="experts", patch="bad_fast_path")["status"] == "diverged"


def test_entries_are_matched_and_named_by_key(run):
    assert run.one(case="dict", patch="keys_reversed")["status"] == "pass"
    assert run.one(case="dict", patch="bad_renamed_keys")["status"] == "diverged"
    assert run.one(case="ignored")["reason"].startswith("output[1] (logvar) diverges")


def test_a_pass_says_what_it_rests_on(run):
    def basis(name):
        return run.select(case=name, patch="in_two_sums")[0]["basis"]

    assert basis("dict") == {
        "noise": {"oracle": 5, "jitter": 0},
        "flipped": 0,
        "warm_up": True,
        "left_out": [],
    }
    assert basis("timestep")["noise"] == basis("no_oracle")["noise"] == {"oracle": 0, "jitter": 3}
    assert "no float64 kernel" in basis("no_oracle")["left_out"][0]
    assert basis("parts")["left_out"] == ["output[text] (str)"]
    assert basis("shifted")["left_out"] == basis("longest")["left_out"] == ["padded positions"]
    assert "output[seen]" in basis("length")["left_out"][1]
    assert run.one(case="wide")["basis"]["left_out"] == ["the dtype of output"]
    assert "the sharding of output[cache.layers.0.keys]" in run.one(case="sharded_cache")["basis"]["left_out"]
    assert "values of the whole batch (output[0], output[1])" in basis("loss")["left_out"][0]
    assert basis("labels")["flipped"] > 0
    assert basis("experts")["flipped"] > 0
    assert "output[text] (str)" in run.stdout
    assert not list(run.folder.glob("activations/*.choices"))


def test_float32_rounding_is_told_from_logic(run):
    kinds = [
        run.one(case="plain", patch=each)["first_divergence"]["kind"]
        for each in ("same_maths", "bad_slightly")
    ]
    assert kinds == ["precision", "logic"]
    assert run.one(case="fsdp")["first_divergence"]["kind"] == "precision"


def test_a_patch_that_changes_only_weights_an_array_or_later_requests_has_an_effect(run):
    assert run.one(case="cached")["status"] == "pass"
    assert run.one(case="plain", patch="new_weights")["status"] == "pass"
    assert run.one(case="array", patch="numpy_rounding")["status"] == "pass"
    assert "changed nothing" in run.one(case="array", patch="does_nothing")["reason"]


def test_explain_tells_a_fault_from_rounding_without_an_oracle(run, lockstep):
    result = lockstep("explain", run.folder, "no_oracle*bad_one_token", "--stored", "--steps", "where")
    assert "axis 1   3 of 8" in result.stdout, result.output


def test_explain_says_how_to_see_a_fault_of_the_warm_up_request(run, lockstep):
    result = lockstep("explain", run.folder, "plain*bad_first_request")
    assert "--set check.warm_up=false" in result.stdout, result.output


def test_trace_names_the_measure_of_noise(run, lockstep):
    def rows(name):
        return json.loads(lockstep("trace", run.folder, f"{name}*in_two_sums", "--json").stdout)["taps"]

    assert {row["noise"] for row in rows("dict")} == {"oracle"}
    assert {row["noise"] for row in rows("timestep")} == {"jitter"}


@pytest.mark.parametrize(
    ("name", "patch", "code", "message"),
    [
        ("dict", "bad_swapped_keys", 3, "returns its keys in another order"),
        ("parts", "in_two_sums", 0, "not compared: output[images.0]"),
    ],
)
def test_the_gate_says_what_it_cannot_compare(run, lockstep, name, patch, code, message):
    flags = ["--patch", patch, "--modules", "output", "--warmup", 0, "--rounds", 1]
    result = lockstep("gate", run.folder / f"cases/{name}.yaml", *flags)
    assert (result.code, message in result.output) == (code, True), result.output


def test_a_loss_over_pairs_tests_nothing_on_single_samples(run):
    combination = run.one(case="contrastive_alone")
    assert (combination["status"], "'output' is constant" in combination["reason"]) == ("error", True)


def test_a_padded_axis_that_fits_no_tap_is_an_error(run):
    combination = run.one(case="unfit")
    assert combination["status"] == "error"
    assert "the padded_axis 2 of 'output' in `placements` fits no tap" in combination["reason"]
