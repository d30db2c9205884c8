"""`autocast`, `precision`, `math_attention` and `compile` on a Python model."""

import pytest
from conftest import ROOT
from patch_cases import AUTOCAST, not_passed, patchable, python_case
from python_cases import first_tap, run_together, share_compared

LOWERED = {"precision": "bfloat16"}
PATCHES = {
    "half": AUTOCAST,
    "math": {"use": "math_attention"},
    "rounds": {"python": patchable("rounds"), **LOWERED},
    "rounds_unstated": {"python": patchable("rounds")},
    "wrong": {"python": patchable("wrong"), **LOWERED},
    "half_slightly_wrong": {"use": "half", "python": patchable("slightly_wrong")},
    "half_wrong": {"use": "half", "python": patchable("wrong_under_autocast")},
    "half_nothing": {"use": "half", "python": patchable("nothing")},
    # Both blocks share one graph.
    "compiled": {"compile": ["blocks.*:feed"]},
    "no_module": {"compile": "block.*"},
    "no_method": {"compile": "blocks.*:fed"},
    "not_called": {"compile": "blocks.*:spare"},
    "turned_off": {"compile": "head", "env": {"TORCHDYNAMO_DISABLE": "1"}},
}


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    return run_together(run_case, tmp_path_factory, {"stack": python_case(PATCHES)}, "--device", "cpu")


@pytest.mark.parametrize("patch", ["half", "math", "rounds"])
def test_a_correct_patch_agrees_on_every_tap(run, patch):
    assert share_compared(run.one(patch=patch)) == 1


@pytest.mark.parametrize(
    ("patch", "kind"),
    [
        ("rounds_unstated", "precision"),
        ("wrong", "unknown"),
        ("half_slightly_wrong", "logic"),
        ("half_wrong", "precision"),
    ],
)
def test_a_lower_precision_tolerates_only_rounding(run, patch, kind):
    combination = run.one(patch=patch)
    assert (first_tap(combination), combination["first_divergence"]["kind"]) == ("blocks.1.up", kind)


def test_taps_inside_a_compiled_region_are_neither_compared_nor_missing(run):
    compiled = run.one(patch="compiled")
    assert share_compared(compiled) == 1
    # `up` and `act` of each block. Its `qkv` runs outside the method.
    assert run.one(patch="math")["taps"]["compared"] - compiled["taps"]["compared"] == 4


@pytest.mark.parametrize(
    ("patch", "reason"),
    [
        ("half_nothing", "the same operators ran on the same shapes as under its autocast alone"),
        ("no_module", "'block.*' in 'compile' matches no module"),
        ("no_method", "has a method 'fed'"),
        ("not_called", "the forward never called what 'blocks.*:spare' in 'compile' names"),
        ("turned_off", "head:forward ran no compiled code"),
    ],
)
def test_a_patch_that_did_nothing_does_not_pass(run, patch, reason):
    combination = run.one(patch=patch)
    assert combination["status"] == "error"
    assert reason in combination["reason"]


def test_the_unets_norms_bypass_autocast(run_case):
    run = run_case(ROOT / "cases/patches/unet3d-norms.yaml", "--only", "*batch=2,patch=norms_bypass")
    assert not_passed(run.combinations) == {}
    assert share_compared(run.one()) > 0.9
