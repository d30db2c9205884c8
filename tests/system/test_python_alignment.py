"""Placements are inferred for hand-written sharding, and inference neither hides nor invents a fault."""

import json

import h5py
import pytest
from python_cases import first_tap, run_together, share_compared, toy


def sharded(layouts, **model):
    return {
        "model": {"python": toy("Mlp"), "parallelize": toy("shard"), **model},
        "inputs": {"x": {"shape": ["batch", 11, 8]}},
        "matrix": {"batch": 2, "layout": layouts},
    }


def how(name, **degrees):
    return {**degrees, "options": {"how": name}}


CORRECT = [
    {"tp": 2},
    {"tp": 3},
    {"sp": 3},
    how("filler", sp=2),
    how("segments", sp=2, tp=2),
    how("reversed", sp=2),
    {"dp": 2, "tp": 2},
]
TP_FAULTS = {"swapped_rows": "fused", "no_sum": "phase", "one_replica": "norm"}
PADDED = {
    "model": {"python": toy("Joint")},
    "dims": {"text": {"size": 8, "lengths": [2, 5]}},
    "inputs": {
        "image": {"shape": ["batch", 8, 8]},
        "text": {"shape": ["batch", "text", 8]},
        "mask": {"shape": ["batch", "text"], "mask": "text"},
    },
    "patches": {
        name: {"python": toy(name)} for name in ("nan_in_padding", "last_channel_off", "last_image_token_off")
    },
}
JOINT_AXIS = {"padded_axis": 1, "padded_dims": ["image", "text"]}
CASES = {
    "correct": sharded(CORRECT),
    "faulty": sharded(
        [*(how(name, tp=2) for name in TP_FAULTS), how("swapped_gather", sp=2), how("no_gather", sp=2)]
    ),
    "stated": sharded([how("no_gather", sp=2)], placements={"output": {"shard": 1}}),
    "stated-wrongly": sharded([{"tp": 2}], placements={"down": "replicated"}),
    "idle-glob": sharded([{"tp": 2}], placements={"dwon": "partial"}),
    "dtensors": sharded(
        [{"tp": 3}], python=toy("chain"), parallelize=toy("shard_as_dtensors"), call=toy("positional")
    ),
    "folded": sharded([{}], python=toy("Folder")),
    "padded": PADDED
    | {"matrix": {"batch": 2, "padding": ["keep", "trim"], "patch": ["none", *PADDED["patches"]]}},
    "padded-stated": PADDED
    | {
        "model": {"python": toy("Joint"), "placements": {"spoil": JOINT_AXIS, "output[0]": JOINT_AXIS}},
        "dims": PADDED["dims"] | {"image": 8},
        "inputs": toy("joint_inputs"),
        "matrix": {"batch": 2, "patch": ["nan_in_padding", "last_image_token_off"]},
    },
    "left-padded": PADDED
    | {
        "model": {"python": toy("LeftPadded")},
        "patches": {name: {"python": toy(name)} for name in ("nan_in_padding", "last_token_off")},
        "matrix": {
            "batch": 2,
            "padding": ["keep", "trim"],
            "patch": ["none", "nan_in_padding", "last_token_off"],
        },
    },
    "distinct": {
        "model": {"python": toy("Distinct")},
        "inputs": {"x": {"shape": ["batch"], "per_sample": [{"fill": 2.5}, {"fill": 1.5}]}},
        "matrix": {"batch": 2},
    },
    "banning": sharded([{}], python=toy("Banning"))
    | {
        "patches": {"leak": {"python": toy("leak")}},
        "matrix": {"batch": 2, "dtype": ["float32", "bfloat16"], "patch": ["none", "leak"]},
    },
    "remembering": sharded([{}], python=toy("Remembering")) | {"samples": 2, "matrix": {"batch": 1}},
    "padded-reference": PADDED | {"reference": {"patch": "nan_in_padding"}, "matrix": {"batch": 2}},
}


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    return run_together(run_case, tmp_path_factory, CASES)


@pytest.mark.parametrize("layout", CORRECT, ids=str)
def test_correct_sharding_passes_with_every_tap_compared(run, layout):
    assert share_compared(run.one(case="correct", layout=layout)) == 1


def test_what_was_inferred_is_recorded(run, lockstep):
    combination = run.one(case="correct", layout={"tp": 3})
    inferred = {tap: what for what, taps in combination["inferred"].items() for tap in taps}
    assert inferred["fused"] == "tp: split on axis 2 as 12+12+8"
    assert inferred["down"] == "tp: partial sum"
    assert inferred["norm#2"] == "tp: replicated"
    assert "output" not in inferred
    assert "inferred: tp: partial sum" in lockstep("trace", run.folder, combination["id"]).stdout
    traced = json.loads(lockstep("trace", run.folder, combination["id"], "--json").stdout)
    assert {row["tap"]: row["inferred"] for row in traced["taps"]} == inferred | {"output": None}


def test_a_tap_that_was_aligned_by_value_is_stored_in_the_references_order(run):
    combination = run.one(case="correct", layout=how("reversed", sp=2))
    with (
        h5py.File(run.folder / combination["activations"]) as variant,
        h5py.File(run.folder / combination["reference"]) as reference,
    ):
        for tap in ("samples/0/taps/fused", "samples/1/taps/fused"):
            assert variant[tap][()] == pytest.approx(reference[tap][()], abs=1e-5)


def test_shards_in_the_wrong_order_are_kept_as_each_rank_had_them(run):
    combination = run.one(case="faulty", layout=how("swapped_rows", tp=2))
    assert "its channels are right, but in another order" in combination["reason"]
    with h5py.File(run.folder / combination["activations"]) as file:
        assert [file[f"ranks/{rank}/samples/0/taps/fused"].shape for rank in (0, 1)] == [(2, 11, 16)] * 2


@pytest.mark.parametrize(("fault", "tap"), TP_FAULTS.items())
def test_a_fault_is_located(run, fault, tap):
    assert first_tap(run.one(case="faulty", layout=how(fault, tp=2))) == tap


def test_the_one_wrong_replica_is_named(run):
    assert run.one(case="faulty", layout=how("one_replica", tp=2))["first_divergence"]["ranks"] == [1]


def test_a_missing_sum_is_hinted_at(run):
    reason = run.one(case="faulty", layout=how("no_sum", tp=2))["reason"]
    assert "just after reduce, which agrees only when summed over the ranks" in reason


def test_ranks_gathered_in_the_wrong_order_are_not_explained_away(run):
    assert first_tap(run.one(case="faulty", layout=how("swapped_gather", sp=2))) == "gather"


def test_a_sharded_output_passes_only_if_the_case_says_so(run):
    assert first_tap(run.one(case="faulty", layout=how("no_gather", sp=2))) == "output"
    assert share_compared(run.one(case="stated")) == 1


def test_a_stated_placement_overrides_inference(run):
    assert first_tap(run.one(case="stated-wrongly")) == "down"


def test_a_placement_that_names_no_tap_is_an_error(run):
    combination = run.one(case="idle-glob")
    assert (combination["status"], combination["reason"]) == (
        "error",
        "the glob 'dwon' matches no tap in any combination",
    )


def test_dtensor_shards_and_partial_sums_need_no_inference(run):
    combination = run.one(case="dtensors")
    assert share_compared(combination) == 1
    assert combination["inferred"] == {"tp: replicated": ["3"]}


def test_taps_with_an_unusual_batch_axis_raise_no_alarm(run):
    combination = run.one(case="folded")
    assert combination["status"] == "pass", combination["reason"]
    assert combination["inferred"] == {
        "samples folded into axis 0": ["rows"],
        "rows in another order": ["token_major"],
        "2 calls for the reference's 1": ["one_by_one"],
    }
    assert combination["uncompared"]["unaligned"] == []
    with h5py.File(run.folder / combination["reference"]) as file:
        assert set(file["samples/0/taps"]) >= {"self.output", "output[0]", "output[1]"}


@pytest.mark.parametrize("padding", ["keep", "trim"])
def test_garbage_in_padding_raises_no_alarm(run, padding):
    for patch in ("none", "nan_in_padding"):
        assert share_compared(run.one(case="padded", padding=padding, patch=patch)) == 1


def test_a_case_can_state_where_its_padding_is(run):
    assert share_compared(run.one(case="padded-stated", patch="nan_in_padding")) == 1
    assert first_tap(run.one(case="padded-stated", patch="last_image_token_off")) == "spoil"


def test_the_reference_may_have_garbage_in_its_padding(run):
    assert share_compared(run.one(case="padded-reference")) == 1


@pytest.mark.parametrize("padding", ["keep", "trim"])
@pytest.mark.parametrize(("patch", "tap"), [("last_channel_off", "pool"), ("last_image_token_off", "spoil")])
def test_an_axis_as_long_as_the_padded_dim_hides_no_fault(run, padding, patch, tap):
    assert first_tap(run.one(case="padded", padding=padding, patch=patch)) == tap


@pytest.mark.parametrize("padding", ["keep", "trim"])
def test_padding_on_the_left_is_found_there(run, padding):
    for patch in ("none", "nan_in_padding"):
        assert share_compared(run.one(case="left-padded", padding=padding, patch=patch)) == 1
    assert first_tap(run.one(case="left-padded", padding=padding, patch="last_token_off")) == "spoil"


def test_rows_picked_by_value_raise_no_alarm(run):
    assert share_compared(run.one(case="distinct")) == 1


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_mask_constant_in_the_output_hides_no_fault(run, dtype):
    assert share_compared(run.one(case="banning", dtype=dtype, patch="none")) == 1
    assert first_tap(run.one(case="banning", dtype=dtype, patch="leak")) == "output"


def test_state_that_one_sample_leaves_for_the_next_is_found(run):
    assert run.one(case="remembering")["first_divergence"]["kind"] == "state"
