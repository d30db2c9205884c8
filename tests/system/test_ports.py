"""Weights that differ from the reference's, and ports with fused modules."""

import pytest
from python_cases import MODELS, first_tap, run_together, share_compared

PORTS = MODELS / "ports.py"
PATCHES = {name: {"python": f"{PORTS}:{name}"} for name in ("swap_chunks", "rescale")}
FAULTY_LAYOUTS = [{"tp": 2, "options": {"shard": 0}}, {"tp": 2, "options": {"unloaded": 1}}]


def case(model=None, **rest):
    return {
        "model": {"python": f"{PORTS}:Port", "parallelize": f"{PORTS}:shard_heads", **(model or {})},
        "inputs": {"x": {"shape": ["batch", 6, 16]}},
        "patches": PATCHES,
        **rest,
    }


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    cases = {
        "sharded": case(matrix={"layout": [{"tp": 2}, *FAULTY_LAYOUTS]}),
        "rescaled": case(matrix={"patch": "rescale"}),
    }
    return run_together(run_case, tmp_path_factory, cases)


def test_right_shards_are_not_mentioned(run):
    combination = run.one(case="sharded", layout={"tp": 2})
    assert share_compared(combination) >= 0.9
    assert (combination["reason"], combination["weights"]) == (None, None)


def test_a_wrong_weight_is_named_before_the_first_tap(run):
    same_shard, unloaded = (run.one(case="sharded", layout=each) for each in FAULTY_LAYOUTS)
    assert first_tap(same_shard) == "layers.0.o_proj"
    assert same_shard["reason"].startswith(
        "the weight layers.0.o_proj.weight differs from the reference's (ranks 0, 1 hold the same shard), "
        "like layers.1.o_proj.weight; layers.0.o_proj diverges: "
    )
    assert f"  weight  {same_shard['weights']}\n  first   layers.0.o_proj, " in run.stdout
    assert unloaded["status"] == "diverged"
    assert unloaded["weights"].startswith(
        "the weight layers.0.norm.weight differs from the reference's on rank 1"
    )


def test_a_pass_names_the_weights_that_a_patch_changed(run):
    combination = run.one(case="rescaled")
    assert combination["status"] == "pass"
    assert combination["reason"] == (
        "the weight layers.1.o_proj.weight differs from the reference's, like layers.1.o_proj.bias"
    )
