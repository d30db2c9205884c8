"""Whole sweeps of QwenImage on real ranks: what must pass, what must be caught, and what proves nothing."""

import json
import shutil
import sys

import pytest
import torch
from conftest import ROOT, example_case, write_case
from diffusers import QwenImageTransformer2DModel
from diffusers_oracle import save_checkpoint
from python_cases import first_tap
from safetensors.torch import load_file, save_file

sys.path.append(str(ROOT))
from bench.verdict_run import with_jitter_alone

FAULT = "fault.mask_not_interleaved"
TAPS = 91
ALL_COMPARED = {"compared": TAPS, "unaligned": 0, "missing": 0, "inconclusive": 0}
EXAMPLE = example_case()
WIDE = [{"ulysses": 2, "ring": 2}, {"tp": 4}, {"sp": 3}, {"ring": 3}, {"ulysses": 4}, {"dp": 2, "tp": 2}]


def case(matrix, **keys):
    return example_case(matrix={"batch": 2} | matrix, **keys)


def on_weights(folder, change):
    """The example with a checkpoint whose weights `change` has edited."""
    save_checkpoint(QwenImageTransformer2DModel, EXAMPLE["model"]["config"], folder)
    (file,) = folder.glob("*.safetensors")
    weights = {name: tensor.clone() for name, tensor in load_file(file).items()}
    change(weights)
    save_file(weights, file)
    return case({}, model={"family": "qwen_image", "weights": str(folder)})


@pytest.fixture(scope="module")
def sweep(lockstep, tmp_path_factory):
    """Runs every case of this file in one launch. The result gives a case's combinations by its name."""
    scratch = tmp_path_factory.mktemp("verdicts")
    halves = {"dtype": ["float32", "bfloat16", "float16"]}
    faulty = {"patch": FAULT, "layout": {"ulysses": 2}}
    cases = {
        "wide": case(halves | {"patch": ["none", "fused_qkv"], "layout": WIDE}),
        "uneven": case(
            halves | {"padding": ["keep", "trim"], "layout": EXAMPLE["matrix"]["layout"] + WIDE},
            dims={"image": 15, "text": {"size": 7, "lengths": [1, 5, 3]}},
            inputs=EXAMPLE["inputs"] | {"img_shapes": {"per_sample": [[[1, 3, 5]]]}},
            samples=3,
        ),
        "fault": case(faulty | halves | {"seed": [0, 42], "batch": [1, 2]}),
        "fault-without-twin": case(faulty | {"dtype": "bfloat16"}, check={"float32_twin": False}),
        "fault-allclose": case(faulty, check={"rule": "allclose"}),
        "fault-blocks": case(faulty, taps="blocks"),
        "fault-ignored": case(faulty, check={"ignore": ["transformer_blocks.0.attn*"]}),
        "fault-harmless": case(
            faulty, dims={"image": 16, "text": 8}, expect=[{"match": {"patch": FAULT}, "reason": "r"}]
        ),
        "bitwise": case(
            {"batch": 1, "patch": ["none", "rows"], "layout": {"tp": 2}},
            check={"rule": "bitwise"},
            patches={"rows": {"dense": ["*"]}},
        ),
        "idle-patch": case({"patch": "math_attention"}, numerics={"attention": "math"}),
        "idle-patch-excused": case(
            {"patch": "excused"},
            numerics={"attention": "math"},
            patches={"excused": {"use": ["math_attention"], "unverifiable": True}},
        ),
        "idle-glob": case({}, taps=["transformer_blocks.7.*"]),
        "constant": on_weights(
            scratch / "zero",
            lambda weights: [weights[f"proj_out.{name}"].zero_() for name in ("weight", "bias")],
        ),
        "not-finite": on_weights(scratch / "nan", lambda weights: weights["img_in.bias"].fill_(torch.nan)),
    }
    jittered = case(halves | faulty | {"patch": ["none", FAULT]})
    cases |= with_jitter_alone({"jitter": jittered})
    files = [write_case(scratch, each, name) for name, each in cases.items()]
    shipped = [shutil.copy(ROOT / "cases" / name, scratch) for name in ("qwen-image.yaml", "demo.yaml")]
    result = lockstep("run", *files, *shipped, "--out", scratch / "run")
    assert result.code == 3, result.output
    combinations = json.loads((scratch / "run/run.json").read_text())["combinations"]

    def of(name):
        found = [each for each in combinations if each["case"] == name]
        assert found
        return found

    return of


@pytest.mark.parametrize(("name", "count"), [("qwen-image", 80), ("wide", 36), ("uneven", 66)])
def test_correct_layouts_pass_with_every_tap_compared(sweep, name, count):
    assert len(sweep(name)) == count
    for each in sweep(name):
        assert (each["status"], each["taps"], each["first_divergence"]) == ("pass", ALL_COMPARED, None), each


def test_the_planted_fault_diverges_first_in_block_0_attention(sweep):
    assert len(sweep("fault")) == 12
    for each in sweep("fault"):
        first = each["first_divergence"]
        assert each["status"] == "diverged"
        assert (first["tap"], first["kind"]) == ("transformer_blocks.0.attn.to_out.0", "logic")
        assert (first["sample"], first["ranks"]) == (0, [0, 1])


@pytest.mark.parametrize(
    ("name", "tap", "kind"),
    [
        ("fault-without-twin", "transformer_blocks.0.attn.to_out.0", "unknown"),
        ("fault-allclose", "transformer_blocks.0.attn.to_out.0", "unknown"),
        ("fault-blocks", "transformer_blocks.0[0]", "logic"),
        ("fault-ignored", "transformer_blocks.0.img_norm2", "logic"),
    ],
)
def test_the_fault_is_found_under_other_checks_and_taps(sweep, name, tap, kind):
    (each,) = sweep(name)
    first = each["first_divergence"]
    assert (each["status"], first["tap"], first["kind"]) == ("diverged", tap, kind)


def test_jitter_alone_gives_the_same_verdicts_without_an_oracle(sweep):
    assert len(sweep("jitter")) == 6
    for each in sweep("jitter"):
        assert (each["oracle"], each["basis"]["noise"]["oracle"]) == (None, 0)
        if each["patch"] == FAULT:
            assert first_tap(each) == "transformer_blocks.0.attn.to_out.0"
        else:
            assert (each["status"], each["basis"]["noise"]["jitter"]) == ("pass", TAPS)


def test_the_demo_expects_its_fault_and_nothing_else(sweep):
    assert {(each["patch"], each["status"]) for each in sweep("demo")} == {
        ("none", "pass"),
        ("fused_qkv", "pass"),
        (FAULT, "xfail"),
    }


def test_without_padding_the_fault_does_no_harm_and_expecting_it_fails(sweep):
    assert [each["status"] for each in sweep("fault-harmless")] == ["xpass"]


def test_tp_differs_bit_for_bit_unless_its_linears_run_dense(sweep):
    assert [each["status"] for each in sweep("bitwise")] == ["diverged", "pass"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("idle-patch", "the patch 'math_attention' changed nothing"),
        ("idle-glob", "the glob 'transformer_blocks.7.*' matches no tap"),
        ("constant", "'output' is constant"),
        ("not-finite", "NaN or infinite"),
    ],
)
def test_an_untested_combination_does_not_pass(sweep, name, reason):
    (each,) = sweep(name)
    assert each["status"] == "error"
    assert reason in each["reason"]


def test_an_unverifiable_patch_may_change_nothing(sweep):
    assert [each["status"] for each in sweep("idle-patch-excused")] == ["pass"]


def test_the_stock_benchmark_counts_errors_and_wrong_modules_against_lockstep():
    from bench.stock.trials import StockTrial, counts

    def trial(status, tap=None, planted_at=None):
        taps = {"compared": 3, "unaligned": 1}
        entry = {"status": status, "first_divergence": tap and {"tap": tap}, "taps": taps}
        return StockTrial("llama", entry, planted_at and {"module": planted_at})

    correct = [trial("pass"), trial("error"), trial("diverged", "a")]
    faulty = [trial("diverged", "a", "a"), trial("diverged", "b", "a")]
    faulty += [trial(status, None, "a") for status in ("pass", "error")]
    assert counts(correct + faulty) == {
        "faults": 4,
        "caught": 2,
        "located": 1,
        "correct": 3,
        "false_alarms": 2,
        "share_compared": 0.75,
    }
