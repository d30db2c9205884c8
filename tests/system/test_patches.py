"""The built-in patches, and autocast on a built-in family. One launch serves them all."""

import json

import h5py
import numpy as np
import pytest
from conftest import example_case, write_case
from patch_cases import AUTOCAST, autocast_cases, fused_cases, invariant_cases, not_passed, of_case
from python_cases import first_tap, run_together, share_compared

ATTENTION = "transformer_blocks.0.attn"
FAULTS = {
    "fused_epsilon": {"use": ["fused_attention_entry", "fault.head_norm_epsilon"]},
    "fused_positions": {"use": ["fused_attention_entry", "fault.positions_restart"]},
    "invariant_leak": {"use": ["batch_invariant", "fault.sample_leak"]},
    "autocast_scale": {"use": "fault.softmax_scale", **AUTOCAST},
}


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    cases = fused_cases() | invariant_cases() | autocast_cases()
    cases["faults"] = example_case(
        patches=FAULTS, matrix={"batch": 2, "patch": list(FAULTS), "layout": [{"ulysses": 2}]}
    )
    cases["untapped"] = example_case(taps="blocks", matrix={"batch": 2, "patch": "fused_attention_entry"})
    cases["shipped"] = example_case("patches/batch-invariant")
    cases["plain"] = example_case("patches/batch-invariant", reference={}, matrix={"batch": [2, 3, 5]})
    cases["half-reference"] = example_case(
        patches={"half": AUTOCAST, "scaled": FAULTS["autocast_scale"]},
        reference={"patch": "half"},
        matrix={"batch": 2, "patch": ["none", "half", "scaled"]},
    )
    return run_together(run_case, tmp_path_factory, cases, "--device", "cpu")


def tap_of(file, name):
    with h5py.File(file) as opened:
        return opened[f"samples/0/taps/{name}"][...]


@pytest.mark.parametrize("prefix", ["fused-", "untapped", "invariant-", "shipped", "autocast-"])
def test_a_patch_agrees_on_every_tap(run, prefix):
    assert not_passed(of_case(run, prefix)) == {}
    assert all(share_compared(each) == 1 for each in of_case(run, prefix))


def test_the_plain_model_is_not_batch_invariant(run):
    statuses = {each["status"] for each in of_case(run, "plain")}
    if statuses == {"pass"}:
        pytest.skip("on this processor the plain model gives the same bits at these batch sizes")
    assert statuses <= {"pass", "diverged"}


@pytest.mark.parametrize(
    ("patch", "tap"),
    [
        ("fused_epsilon", f"{ATTENTION}.norm_q"),
        ("fused_positions", f"{ATTENTION}.to_out.0"),
        ("invariant_leak", f"{ATTENTION}.to_out.0"),
        ("autocast_scale", f"{ATTENTION}.to_out.0"),
    ],
)
def test_a_fault_still_shows_beside_a_patch(run, patch, tap):
    combination = run.one(case="faults", patch=patch)
    assert (first_tap(combination), combination["first_divergence"]["kind"]) == (tap, "logic")


def test_autocast_rounds_a_linear_to_bfloat16(run):
    combination = run.one(case="autocast-qwen-image", patch="bf16", layout={})
    variant, reference = (
        tap_of(run.folder / combination[side], "img_in") for side in ("activations", "reference")
    )
    assert not (variant.astype(np.float32).view(np.uint32) & 0xFFFF).any()
    assert 1e-4 < np.linalg.norm(variant - reference) / np.linalg.norm(reference) < 1e-2


def test_a_reference_under_autocast_has_a_wide_oracle_and_hides_no_fault(run):
    assert [each["status"] for each in of_case(run, "half-reference")] == ["pass", "pass", "diverged"]
    assert run.one(case="half-reference", patch="scaled")["first_divergence"]["kind"] == "logic"
    (oracle,) = run.folder.glob("activations/half-reference_oracle*")
    plain = run.folder / run.one(case="autocast-qwen-image", patch="bf16", layout={})["reference"]
    np.testing.assert_allclose(tap_of(oracle, "output"), tap_of(plain, "output"), atol=1e-4)


def test_the_gate_finds_a_fault_under_autocast_through_its_twin(lockstep, tmp_path):
    patches = {"half": AUTOCAST, "scaled": FAULTS["autocast_scale"]}
    file = write_case(tmp_path, example_case(patches=patches, reference={"patch": "half"}, matrix={}))
    result = lockstep(
        "gate", file, "--patch", "scaled", "--rounds", 2, "--warmup", 0, "--device", "cpu", "--json"
    )
    assert result.code == 1, result.output
    twins = [each["parity"]["float32_twin"] for each in json.loads(result.stdout)["modules"]]
    assert {each["verdict"] for each in twins} == {"diverged"}
