"""Training steps of a hand-written engine, torch, transformers and diffusers, with and without faults."""

import sys

import pytest
from conftest import ROOT, example_case
from python_cases import MODELS, diffusers_release, first_tap, run_together, share_compared

sys.path.append(str(ROOT))
from bench.training.cases import FAULTS, correct_cases, faulty_cases
from bench.training.trials import is_right

LIBRARIES = ("llama-step", "llama-tp", "mixtral-ep", "qwen3-dtensor", "llama-autocast", "flux-patches")
CORRECT = ("dense", "experts", "lora", "adam", *LIBRARIES)


def in_float32(case):
    return case | {"matrix": case["matrix"] | {"dtype": "float32"}, "store": "none"}


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    correct = correct_cases([0])
    cases = {name: correct[f"training-{name}"] for name in CORRECT} | faulty_cases([0])
    cases = {name: case if name == "adam" else in_float32(case) for name, case in cases.items()}
    return run_together(run_case, tmp_path_factory, cases)


@pytest.fixture(scope="module")
def flux(run_case, tmp_path_factory):
    ring, tp = (example_case(f"known-bugs/flux-{name}-gradients") for name in ("ring", "tp-norm"))
    flash = [{"ring": size, "options": {"attention_backend": "_native_flash"}} for size in (2, 3)]
    later = ring["model"] | {"env": {"PYTHONPATH": diffusers_release("0.43.0")}}
    cases = {
        "ring": ring,
        "tp": tp,
        "flash": ring | {"matrix": {"layout": flash}},
        "later": ring | {"model": later, "matrix": {"layout": [{"ring": 2}, {"ring": 3}, {"tp": 2}]}},
        "mended": ring
        | {"patches": {"mend": {"python": f"{MODELS}/backwards.py:reverse_ring"}}}
        | {"matrix": {"patch": "mend", "layout": [{"ring": 3}, flash[1]]}},
    }
    return run_together(run_case, tmp_path_factory, cases)


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_step_passes(run, name):
    for combination in run.select(case=name):
        # Fusing leaves the reference's own projections without a counterpart.
        least = 0.85 if combination["patch"] == "fuse_projections" else 0.95
        assert share_compared(combination) >= least, (combination["id"], combination["uncompared"])


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_located_and_named(run, name):
    combination = run.one(case=f"training-fault-{name}")
    assert is_right(combination), combination["reason"]


@pytest.mark.parametrize("name", ["ring", "flash", "later"])
def test_diffusers_ring_is_right_with_two_ranks_and_wrong_with_three(flux, name):
    for combination in flux.select(case=name):
        if combination["layout"].get("ring") == 3:
            assert first_tap(combination) == "grad:single_transformer_blocks.0.attn.norm_k"
        elif "tp" not in combination["layout"]:
            assert share_compared(combination) == 1


def test_the_ring_is_right_once_its_own_code_is_mended(flux):
    assert [share_compared(each) for each in flux.select(case="mended")] == [1, 1]


@pytest.mark.parametrize("name", ["tp", "later"])
def test_diffusers_does_not_sum_the_norms_under_tp(flux, name):
    combination = flux.one(case=name, layout={"tp": 2})
    assert first_tap(combination) == "grad:single_transformer_blocks.0.attn.norm_k.weight"
    assert "not summed over tp" in combination["reason"]


def test_the_example_of_the_guide(run_case):
    forgetful = "{dp: 2, options: {forget: blocks.0.norm.weight}}"
    layouts = f"matrix.layout=[{{dp: 2, options: {{micro_batches: 2}}}}, {forgetful}]"
    done = run_case(
        ROOT / "examples/own-training/case.yaml", "--set", layouts, "--set", "matrix.dtype=float32"
    )
    right, wrong = done.combinations
    assert share_compared(right) == 1
    assert first_tap(wrong) == "grad:blocks.0.norm.weight"
    assert "it is not summed over dp" in wrong["reason"]
