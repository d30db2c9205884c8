"""`backward` on small models: what must pass, what must be located, and what the other commands show."""

import json
import re
import sys

import h5py
import jsonschema
import pytest
import torch
from conftest import ROOT, write_case
from python_cases import MODELS, first_tap, run_together, share_compared
from reports import chromium, open_cell, opened

sys.path.append(str(MODELS))
import backwards

FILE = MODELS / "backwards.py"
PATCHES = ("skew", "skew_in_half", "skew_input", "unfreeze", "keep_stale_gradient", "add_nothing", "flip")
PATCHES += ("channels_last", "shift_weight", "replace_weight", "nan_in_weight")
X = {"x": {"shape": ["batch", "text", 16]}}
BOTH = ["float32", "bfloat16"]
STEP = {"step": f"{FILE}:sgd_step"}
SPOILED = {"step": f"{FILE}:spoiled_step"}


def case(backward=True, parallelize=None, config=None, keys=None, **matrix):
    own = parallelize and (parallelize if parallelize == "fsdp" else f"{FILE}:{parallelize}")
    return {
        "model": {"python": f"{FILE}:Net", "config": config or {}, "parallelize": own},
        "dims": {"text": 6},
        "inputs": X | {"shift": {"shape": [16]}},
        "patches": {name: {"python": f"{FILE}:{name}", "unverifiable": name == "flip"} for name in PATCHES},
        "backward": backward,
        "matrix": {"batch": 2, **matrix},
        **(keys or {}),
    }


PADDED = {"dims": {"text": {"size": 6, "lengths": [2, 4, 3]}}}
CORRECT = {
    "batches": case(dtype=BOTH, batch=[1, 3], padding=["keep", "trim"], keys=PADDED),
    "dp": case(layout={"dp": 2}, keys={"samples": 3}),
    "ddp": case(parallelize="ddp", layout={"dp": 2}, keys={"samples": 3}),
    "fsdp": case(parallelize="fsdp", batch=3, layout=[{"fsdp": 2}, {"fsdp": 4}]),
    "unreduced": case({"unreduced": "sp"}, "split_tokens", layout={"sp": 2}, dtype=BOTH),
    "jitter": case(STEP, "ddp", layout={"dp": 2}, dtype=BOTH, keys={"check": {"noise": "jitter"}}),
    "step": case(STEP, "ddp", layout=[{}, {"dp": 2}], keys={"samples": 4}),
    "function": case(layout=[{}, {"dp": 2}], keys={"inputs": f"{FILE}:inputs"}),
    "backward-only-patch": case(patch="add_nothing", keys={"taps": "blocks"}),
    "relu": case(patch="flip", keys={"model": {"python": f"{FILE}:NearZero"}, "inputs": X}),
    "two-steps": case({"step": f"{FILE}:two_steps"}, "ddp", layout={"dp": 2}),
    "long-sums": case(
        patch="channels_last",
        keys={
            "model": {"python": f"{FILE}:convolutions"},
            "inputs": {"input": {"shape": ["batch", 3, 64, 64]}},
        },
    ),
}
WITH_LOSS = case(
    {"step": f"{FILE}:accumulate"},
    batch=4,
    layout={"dp": 2},
    keys={
        "model": {"python": f"{FILE}:WithLoss", "parallelize": f"{FILE}:ddp"},
        "inputs": X | {"target": X["x"]},
    },
)
# By name: the case, its first divergence, and words of its reason.
FAULTY = {
    "skew": (case(patch="skew", dtype="bfloat16"), "grad:blocks.0.up", "the forward agreed"),
    "half": (case(patch="skew_in_half", dtype="bfloat16"), "grad:blocks.0.up", "then grad:blocks.0.up."),
    "frozen": (case(patch="skew", config={"frozen": "all"}), "grad:blocks.0.up", "then grad:inputs."),
    "input": (case(patch="skew_input"), "grad:inputs.x", "too large by a factor of 2"),
    "unfrozen": (case(patch="unfreeze", config={"frozen": "gain"}), "grad:gain", "only the variant"),
    "stale": (case(patch="keep_stale_gradient"), "grad:blocks.1.up", "the forward agreed"),
    "mixes-samples": (case(config={"change": "mean"}), "grad:blocks.0.up", "the forward agreed"),
    "partial": (case(parallelize="split_tokens", layout={"sp": 2}), "grad:gain", "not summed over sp"),
    "ddp-ignores": (
        case(parallelize="ddp", layout={"dp": 2, "options": {"ignored": ["blocks.1.up.weight"]}}),
        "grad:blocks.1.up.weight",
        "over dp",
    ),
    "no-reduction": (case(STEP, layout={"dp": 2}), "grad:gain", "not averaged over dp"),
    "input-under-dp": (case(STEP, "ddp", layout={"dp": 2}, patch="skew_input"), "grad:inputs.x", "too large"),
    "loss": (case({"step": f"{FILE}:average_twice"}, "ddp", layout={"dp": 2}), "output", "noise ratio"),
    "replaced": (case(SPOILED, patch="replace_weight"), "update:blocks.1.up.weight", "the gradients agreed"),
    "nan-update": (case(SPOILED, patch="nan_in_weight"), "update:blocks.1.up.weight", "the gradients agreed"),
    "gradients-ignored": (
        case(SPOILED, patch="shift_weight", keys={"check": {"ignore": "grad:*"}}),
        "update:blocks.1.up.weight",
        "the forward agreed",
    ),
}
ERRORS = {
    "backward.step must call backward()": case({"step": f"{FILE}:forward_only"}),
    "no output depends on a parameter or input": case({"inputs": []}, config={"frozen": "all"}),
    "'y' in backward.inputs matches none": case({"inputs": "y"}),
    "check.ignore leaves no gradient": case(keys={"check": {"ignore": "grad:*"}}),
    "NaN": case(config={"change": "nan"}),
}


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    cases = CORRECT | {"with-loss": WITH_LOSS} | {name: each[0] for name, each in FAULTY.items()}
    cases |= {f"error-{index}": each for index, each in enumerate(ERRORS.values())}
    return run_together(run_case, tmp_path_factory, cases)


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_backward_passes(run, name):
    for combination in run.select(case=name):
        assert share_compared(combination) == 1, combination["uncompared"]


def test_a_step_may_return_its_share_of_a_loss_that_the_model_computes(run):
    combination = run.one(case="with-loss")
    assert combination["status"] == "pass", combination["reason"]


@pytest.mark.parametrize("name", FAULTY)
def test_a_wrong_backward_is_located_and_described(run, name):
    _, tap, words = FAULTY[name]
    combination = run.one(case=name)
    assert first_tap(combination) == tap
    assert words in combination["reason"]
    assert combination["first_divergence"]["kind"] == ("precision" if name == "half" else "logic")


@pytest.mark.parametrize(("index", "words"), list(enumerate(ERRORS)))
def test_a_case_that_tests_no_gradient_is_an_error(run, index, words):
    combination = run.one(case=f"error-{index}")
    assert combination["status"] == "error"
    assert words in combination["reason"]


def test_a_relu_at_zero_is_a_near_tie(run):
    assert run.one(case="relu")["basis"]["flipped"] > 0


def test_the_stored_gradients_and_updates_are_those_of_plain_pytorch(run):
    combination = run.one(case="step", layout={"dp": 2})
    with h5py.File(run.folder / combination["reference"]) as reference:
        weights = {name: torch.tensor(each[()]) for name, each in reference["weights"].items()}
        x = torch.cat([torch.tensor(reference[f"samples/{i}/inputs/x"][()]) for i in (2, 3)]).requires_grad_()
        shift = torch.tensor(reference["samples/2/inputs/shift"][()]).requires_grad_()
    model = backwards.Net()
    model.load_state_dict(weights)
    model(x, shift).square().mean().backward()
    with h5py.File(run.folder / combination["activations"]) as variant:
        stored = {name: torch.tensor(each[()]) for name, each in variant["samples/2/taps"].items()}
    for name, weight in model.named_parameters():
        torch.testing.assert_close(stored[f"grad:{name}"], weight.grad)
        torch.testing.assert_close(stored[f"update:{name}"], -0.5 * weight.grad)
    torch.testing.assert_close(stored["grad:inputs.x"], x.grad[:1])
    torch.testing.assert_close(stored["grad:inputs.shift"], shift.grad)


def test_run_json_follows_its_schema(run):
    jsonschema.validate(run.report, json.loads((ROOT / "schemas/run.schema.json").read_text()))
    assert run.one(case="dp")["backward"] == {"batch": 2, "shards": 2}
    assert [run.one(case=name)["first_divergence"]["of_parameter"] for name in ("partial", "input")] == [
        True,
        False,
    ]


def test_trace_lists_the_forward_the_backward_and_the_updates(lockstep, run):
    rows = json.loads(
        lockstep("trace", run.folder, run.one(case="step", layout={"dp": 2})["id"], "--json").stdout
    )["taps"]
    names = [row["tap"] for row in rows]
    expected = ["blocks.0.up", "output", "grad:blocks.1.up", "grad:blocks.1.up.weight", "grad:blocks.0.up"]
    expected += ["grad:inputs.x", "update:blocks.1.up.weight", "update:blocks.0.up.weight"]
    assert [name for name in names if name in expected] == expected
    assert rows[names.index("grad:blocks.0.up")]["inferred"] == "scaled by 2"


def test_explain_replays_the_backward(lockstep, run):
    result = lockstep("explain", run.folder, "skew/", "--json", "--steps", "pattern,replay")
    assert result.code == 0, result.output
    found = json.loads(result.stdout)
    assert [each["taps"] for each in found["replay"]["sources"]] == [["grad:blocks.0.up"]]
    assert {"grad:blocks.0.up.weight", "grad:inputs.x"} <= set(found["replay"]["inheritors"])
    assert [each["name"] for each in found["patterns"]] == ["scaled"]


def test_diff_compares_gradients(lockstep, run):
    combination = run.one(case="input")
    files = [run.folder / combination[key] for key in ("reference", "activations")]
    result = lockstep("diff", *files, "--rule", "allclose")
    assert result.code == 1, result.output
    assert "grad:inputs.x" in result.stdout


def test_the_page_plots_the_backward_and_maps_a_gradient(run):
    with chromium() as browser, opened(browser, run.folder) as page:
        panel = open_cell(page, run.one(case="ddp-ignores"))
        labels = panel.locator("svg.plot text.label").all_text_contents()
        assert {"forward", "backward", "first divergence: grad:blocks.1.up.weight"} <= set(labels)
        assert panel.locator("h3", has_text=re.compile("grad:blocks.1.up.weight")).count() == 1


def test_a_baseline_shows_that_only_the_gradients_drifted(run_case, tmp_path):
    source = tmp_path / "net.py"
    source.write_text(FILE.read_text())
    file = write_case(tmp_path, case(batch=1, keys={"model": {"python": "net.py:Net"}, "store": "none"}))
    before = run_case(file)
    source.write_text(
        FILE.read_text().replace("context.change(gradient), None", "2 * context.change(gradient), None")
    )
    (drift,) = run_case(file, "--baseline", before.folder).report["changes"]["drift"]
    assert drift["tap"] == "grad:blocks.1.up"
