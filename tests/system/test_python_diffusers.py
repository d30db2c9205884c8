"""Releases of diffusers from PyPI: their known bugs are located, and correct code passes."""

import pytest
from conftest import ROOT, example_case
from diffusers_oracle import save_checkpoint
from python_cases import MODELS, diffusers_release, first_tap, run_together, share_compared

CLASSES = {
    "qwen-image": "QwenImageTransformer2DModel",
    "flux2": "Flux2Transformer2DModel",
    "minimax-h3": "MiniMaxH3Transformer3DModel",
}
BOTH_DTYPES = ["float32", "bfloat16"]
CONTEXT = [{"ulysses": 2}, {"ring": 2}, {"ring": 2, "ulysses": 2}]
SWEEP = {"batch": [1, 2], "patch": ["none", "fuse"]}


def in_release(case, version):
    return case | {"model": case["model"] | {"env": {"PYTHONPATH": diffusers_release(version)}}}


def without_mask(case):
    return case | {"inputs": {name: spec for name, spec in case["inputs"].items() if "mask" not in name}}


def in_diffusers(name, **matrix):
    """The built-in family's case, without padding, for the matching class in diffusers."""
    case = without_mask(example_case(name))
    model = {"python": f"diffusers:{CLASSES[name]}", "config": case["model"]["config"]}
    dims = {key: dim["size"] if isinstance(dim, dict) else dim for key, dim in case.get("dims", {}).items()}
    inputs = case["inputs"]
    for ids in {"img_ids", "txt_ids"} & set(inputs):
        # Its plan splits position ids only if they have a batch axis.
        inputs[ids] = inputs[ids] | {"shape": ["batch", *inputs[ids]["shape"][-2:]]}
    if name == "minimax-h3":
        # Four ranks need a sequence that four divides.
        inputs["encoder_hidden_states"]["shape"][1] = 6
        inputs["text_indices"] = {"shape": [6], "values": [0, 1, 2, 3, 18, 19]}
        inputs["token_tags"] = {"shape": [20], "values": [*inputs["token_tags"]["values"], 1, 1]}
        inputs["timestep_indices"]["shape"] = [20]
        inputs["position_ids"] |= {"shape": [20, 3], "grid": [2, 2, 5]}
    return {"model": model, "dims": dims, "inputs": inputs, "matrix": {"batch": 2, **matrix}}


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    from diffusers import Flux2Transformer2DModel

    cases = {
        file.stem: example_case(f"known-bugs/{file.stem}")
        for file in (ROOT / "cases/known-bugs").glob("*.yaml")
    }
    # The first needs another release, and test_training.py runs the others.
    del cases["qwen-ulysses-mask"], cases["flux-ring-gradients"], cases["flux-tp-norm-gradients"]
    del cases["wan-cache-ulysses-hang"]  # test_pipeline_loops.py runs it.
    for name in ("flux2-ulysses-mask", "qwen-ring-mask"):
        cases[f"{name}-removed"] = without_mask(cases[name])
    for name in CLASSES:
        layouts = CONTEXT if name == "minimax-h3" else [*CONTEXT, {"tp": 2}]
        cases[name] = in_diffusers(name, dtype=BOTH_DTYPES, layout=layouts)
    anything = [{axis: 2, "options": {f"{axis}_anything": True}} for axis in ("ulysses", "ring")]
    cases["uneven"] = in_diffusers("flux2", layout=anything)
    cases["uneven"]["dims"]["text"] = cases["uneven"]["inputs"]["txt_ids"]["grid"][-1] = 7
    cases["dp"] = in_diffusers("flux2", layout={"dp": 2, "ulysses": 2}) | {"samples": 3}
    cases["unet3d"] = example_case("unet3d", matrix={"batch": [1, 2, 3], "dtype": BOTH_DTYPES})

    flux2 = example_case("flux2", patches=None, matrix={"dtype": "bfloat16", "batch": 2, "layout": {"tp": 2}})
    flux2["reference"] = {"model": {"python": "diffusers:Flux2Transformer2DModel"}}
    checkpoint = save_checkpoint(
        Flux2Transformer2DModel, flux2["model"]["config"], tmp_path_factory.mktemp("flux2")
    )
    cases["built-in"] = flux2 | {"model": {"family": "flux2", "weights": str(checkpoint)}}
    cases["built-in-random"] = flux2 | {"matrix": {"batch": 2}}

    fuse = {"patches": {"fuse": {"python": f"{MODELS}/patches.py:fuse"}}}
    cases["forwards"] = in_diffusers("qwen-image", **SWEEP) | fuse
    cases["backwards"] = in_diffusers("qwen-image", **{axis: SWEEP[axis][::-1] for axis in SWEEP}) | fuse
    return run_together(run_case, tmp_path_factory, cases)


@pytest.fixture(scope="module")
def releases(run_case, tmp_path_factory):
    bug = example_case("known-bugs/qwen-ulysses-mask")
    cases = {version: in_release(bug, version) for version in ("0.38.0", "0.39.0")}
    cases["0.36.0"] = in_release(in_diffusers("qwen-image", layout=CONTEXT[:2]), "0.36.0")
    cases["0.36.0"]["inputs"]["txt_seq_lens"] = {"per_sample": [8]}
    cases["0.43.0"] = in_release(in_diffusers("qwen-image", layout=[*CONTEXT[:2], {"tp": 2}]), "0.43.0")
    older = {"model": {"env": {"PYTHONPATH": diffusers_release("0.38.0")}}}
    cases["0.39.0-against-0.38.0"] = in_release(in_diffusers("qwen-image"), "0.39.0") | {"reference": older}
    return run_together(run_case, tmp_path_factory, cases)


def test_the_ulysses_mask_bug_is_located_in_0_38(releases):
    for combination in releases.select(case="0.38.0", layout={"ulysses": 2}):
        assert first_tap(combination) == "transformer_blocks.0.attn.to_out.0"
        assert combination["first_divergence"]["kind"] == "logic"
        assert combination["python"]["packages"]["diffusers"] == "0.38.0"
    assert {each["status"] for each in releases.select(case="0.38.0", layout={})} == {"pass"}


@pytest.mark.parametrize("name", ["0.39.0", "0.36.0", "0.43.0", "0.39.0-against-0.38.0"])
def test_correct_releases_pass(releases, name):
    for combination in releases.select(case=name):
        assert share_compared(combination) >= 0.95
        assert combination["python"]["packages"]["diffusers"] == name.partition("-")[0]


@pytest.mark.parametrize("name", ["flux2-ulysses-mask", "qwen-ring-mask"])
def test_a_mask_bug_is_located_and_disappears_without_the_mask(run, name):
    alone, spread = run.select(case=name)
    assert alone["status"] == "pass"
    assert first_tap(spread).startswith("transformer_blocks.0.attn.to_")
    assert [share_compared(each) for each in run.select(case=f"{name}-removed")] == [1, 1]


def test_cogview4_depends_on_its_padding(run):
    assert {each["status"] for each in run.select(case="cogview4-padding", padding="keep")} == {"pass"}
    for combination in run.select(case="cogview4-padding", padding="trim"):
        assert first_tap(combination).startswith("transformer_blocks.0.attn1")


@pytest.mark.parametrize("name", [*CLASSES, "unet3d", "uneven", "dp", "built-in", "built-in-random"])
def test_no_false_alarm_and_nearly_every_tap_compared(run, name):
    for combination in run.select(case=name):
        assert share_compared(combination) >= 0.95, (combination["id"], combination["uncompared"])


def test_each_stand_in_is_recorded_where_it_was_used(run):
    def stand_ins(**layout):
        return " ".join(run.one(case="flux2", dtype="float32", layout=layout)["python"]["stand_ins"])

    assert "_native_attention_forward_op" in stand_ins(ring=2)
    assert "_native_attention_forward_op" not in stand_ins(ulysses=2)
    assert "_native_attention_forward_op" in " ".join(run.report["environment"]["stand_ins"])
    if set(run.report["environment"]["devices"]) == {"cpu"}:
        assert "_SUPPORTED_TP_DEVICES" in stand_ins(tp=2)


def test_fusing_qwen_images_projections_changes_nothing(run):
    for combination in run.select(case="forwards", patch="fuse"):
        assert combination["status"] == "error"
        assert "the patch 'fuse' changed nothing" in combination["reason"]


def test_a_sweep_in_reverse_order_gives_the_same_verdicts(run):
    def verdicts(name):
        keys = ("batch", "patch", "status", "reason", "taps", "noise_ratio")
        return [[each[key] for key in keys] for each in run.select(case=name)]

    assert verdicts("forwards") == verdicts("backwards")[::-1]
