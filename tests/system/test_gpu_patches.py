"""The patches on a real GPU. One is enough: ranks that share it are staged."""

import pytest
from conftest import ROOT, example_case
from gpu import needs_gpu
from patch_cases import (
    AUTOCAST,
    DTYPES,
    autocast_cases,
    fused_cases,
    invariant_case,
    invariant_cases,
    not_passed,
    of_case,
    python_case,
)
from python_cases import first_tap, run_together, share_compared

pytestmark = needs_gpu


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    cases = fused_cases() | invariant_cases() | autocast_cases()
    fused = {"dtype": DTYPES, "batch": 2, "patch": "fused_attention_entry"}
    # Several pairs of channels in each lane, and a last block that is not full of heads.
    cases["fused-wide"] = example_case("minimax-h3", matrix=fused, reference={"device": "cpu"})
    cases["fused-wide"]["model"]["config"] |= {
        "attention_head_dim": 128,
        "num_attention_heads": 11,
        "rope_freq_dim": 16,
    }
    cases["fused-untapped"] = example_case(taps="blocks", matrix=fused)
    cases["invariant-shipped"] = example_case("patches/batch-invariant")
    # Wide enough for cuBLAS to split a sum, and for a reduction to take several warps.
    cases["invariant-wide"] = invariant_case("qwen-image")
    cases["invariant-wide"]["model"]["config"] |= {
        "num_layers": 1,
        "num_attention_heads": 8,
        "attention_head_dim": 128,
        "axes_dims_rope": [16, 56, 56],
    }
    cases["plain"] = example_case("patches/batch-invariant", reference={}, matrix={"batch": [2, 3, 5]})
    patches = {"wrong": {"use": ["fused_attention_entry", "fault.head_norm_epsilon"], **AUTOCAST}}
    cases["fault"] = example_case(patches=patches, matrix={"patch": "wrong"})
    return run_together(run_case, tmp_path_factory, cases, "--device", "cuda")


@pytest.mark.parametrize("prefix", ["fused-", "invariant-", "autocast-"])
def test_a_built_in_patch_agrees(run, prefix):
    assert not_passed(of_case(run, prefix)) == {}
    assert all(share_compared(each) == 1 for each in of_case(run, prefix))


def test_the_plain_model_is_not_batch_invariant(run):
    statuses = {each["status"] for each in of_case(run, "plain")}
    if statuses == {"pass"}:
        pytest.skip("on this GPU the plain model gives the same bits at these batch sizes")
    assert statuses <= {"pass", "diverged"}


def test_a_fault_in_the_fused_norm_shows_under_autocast(run):
    assert first_tap(run.one(case="fault")) == "transformer_blocks.0.attn.norm_q"


def test_a_python_models_patches_agree(run_case):
    patches = {"half": AUTOCAST, "math": {"use": "math_attention"}, "compiled": {"compile": "blocks.*"}}
    run = run_case(python_case(patches), "--device", "cuda")
    assert not_passed(run.combinations) == {}


@pytest.mark.parametrize("name", ["unet3d-norms", "unet3d-compiled"])
def test_the_unets_patches_agree(run_case, name):
    run = run_case(ROOT / f"cases/patches/{name}.yaml", "--device", "cuda", "--only", "*batch=2*")
    assert not_passed(run.combinations) == {}
