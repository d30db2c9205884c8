"""The layout axes of Python models: their mesh, the batch under `fsdp`, and their communication."""

import json

import jsonschema
import pytest
from conftest import ROOT, write_case
from python_cases import MODELS, first_tap, run_together, share_compared

AXES = MODELS / "axes.py"
NET = {"python": f"{AXES}:Net"}
INPUTS = {"x": {"shape": ["batch", 6, 16]}}
TALKING = NET | {"parallelize": f"{AXES}:communicate", "setup": f"{AXES}:require_mesh"}

BUSY = [
    {"cfg": 2, "options": {"all_reduce": "cfg"}},
    {"ep": 2, "options": {"functional": "ep"}},
    {"fsdp": 2, "options": {"all_reduce": "fsdp", "once": True}},
    {"dp": 2, "pp": 2, "options": {"send": "pp"}},
    {"rows": 2, "tp": 2, "options": {"all_reduce": "all"}},
]
IDLE = {
    "the layout fsdp=2 issued no collective": {"fsdp": 2},
    "issued no collective along 'rows'": {"rows": 2, "tp": 2, "options": {"all_reduce": "tp"}},
    "issued no collective along 'tp'": {"pp": 2, "tp": 2, "options": {"send": "pp"}},
}
STALE = {
    "model": NET | {"parallelize": f"{AXES}:shard_with_stale_rank"},
    "inputs": INPUTS,
    # The model needs this axis in its mesh, also in the cases that `explain` derives.
    "matrix": {"layout": [{"fsdp": 2}, {"pp": 2}], "exclude": {"layout": {"pp": 2}}},
}
CASES = {
    "traffic": {
        "model": TALKING,
        # This reference is loaded as a case of its own, with one rank.
        "reference": {"model": {"config": {}}},
        "axes": ["rows"],
        "inputs": INPUTS,
        "matrix": {"batch": 2, "layout": BUSY + list(IDLE.values())},
    },
    "fsdp": {
        "model": NET | {"parallelize": "fsdp"},
        "inputs": INPUTS,
        "samples": 3,
        "timeout": 60,
        "patches": {name: {"python": f"{AXES}:{name}"} for name in ("double_head", "nothing")},
        "matrix": {
            "batch": [1, 2],
            "patch": ["none", "double_head", "nothing"],
            "layout": [{"fsdp": 2}, {"dp": 2, "fsdp": 2}],
            "exclude": [
                {"patch": ["double_head", "nothing"], "batch": 2},
                {"patch": ["double_head", "nothing"], "layout": {"dp": "*", "fsdp": "*"}},
            ],
        },
    },
    "irregular": {
        "model": {"python": f"{AXES}:Irregular", "parallelize": "fsdp"},
        "inputs": INPUTS,
        "matrix": {"dtype": "bfloat16", "layout": {"fsdp": 2}},
    },
    "stale": STALE,
}


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    return run_together(run_case, tmp_path_factory, CASES)


@pytest.mark.parametrize("layout", BUSY, ids=str)
def test_any_kind_of_communication_counts_for_the_axes_that_it_crosses(run, layout):
    assert share_compared(run.one(case="traffic", layout=layout)) == 1


@pytest.mark.parametrize("reason", IDLE)
def test_an_axis_without_communication_is_an_error(run, reason):
    combination = run.one(case="traffic", layout=IDLE[reason])
    assert combination["status"] == "error"
    assert combination["reason"].endswith(reason)


def test_run_json_follows_its_schema(run):
    jsonschema.validate(run.report, json.loads((ROOT / "schemas/run.schema.json").read_text()))
    assert "traffic/seed=0,dtype=float32,batch=2,dp=2,pp=2,options.send=pp" in run.statuses


def test_fsdp_runs_batches_that_leave_ranks_without_a_sample(run):
    for combination in run.select(case="fsdp", patch="none", layout={"fsdp": 2}):
        assert share_compared(combination) == 1
    hybrid = {"dp": 2, "fsdp": 2}
    assert share_compared(run.one(case="fsdp", batch=2, layout=hybrid)) == 1
    assert run.one(case="fsdp", batch=1, layout=hybrid)["reason"] == "dp=2 is above the batch of 1"


def test_a_patchs_effect_is_checked_under_fsdp(run):
    assert share_compared(run.one(case="fsdp", patch="double_head")) == 1
    assert "changed nothing" in run.one(case="fsdp", patch="nothing")["reason"]


def test_fsdp_takes_shared_scalar_and_float32_weights(run):
    assert share_compared(run.one(case="irregular")) == 1


def test_the_weights_of_a_rank_without_a_sample_are_checked(run):
    assert first_tap(run.one(case="stale")) == "blocks.1.down"


def test_explain_shrinks_a_case_with_a_new_axis(lockstep, run):
    result = lockstep("explain", run.folder, run.one(case="stale")["id"], "--steps", "shrink")
    assert result.code == 0, result.output
    assert "It diverges at blocks.1.down" in result.stdout


def test_profile_runs_a_batch_below_the_degree_of_fsdp(lockstep, tmp_path):
    result = lockstep(
        "profile", write_case(tmp_path, CASES["irregular"]), "--json", "--rounds", 1, cwd=tmp_path
    )
    assert result.code == 0, result.output
    assert json.loads(result.stdout)["layout"] == {"fsdp": 2}
