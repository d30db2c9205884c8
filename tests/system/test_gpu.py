"""Sweeps on a real GPU. One is enough: its ranks are staged, or NCCL takes them for different hosts."""

import json

import h5py
import numpy as np
import pytest
from conftest import example_case
from gpu import NCCL_ON_ANY_GPU, needs_gpu
from python_cases import first_tap, run_together, share_compared

pytestmark = needs_gpu

FAMILIES = ["qwen-image", "flux2", "mochi", "mochi-block", "minimax-h3"]
DTYPES = ["float32", "bfloat16", "float16"]
LAYOUTS = [{}, {"dp": 2}, {"tp": 2}, {"tp": 2, "tp_sequence": True}, {"sp": 2}, {"ulysses": 2}, {"ring": 2}]
BACKENDS = pytest.mark.parametrize("env", [{}, NCCL_ON_ANY_GPU], ids=["default", "nccl"])


@BACKENDS
def test_doctor_checks_each_collective(lockstep, env):
    result = lockstep("doctor", "--device", "cuda", "--ranks", 3, "--json", env=env)
    diagnosis = json.loads(result.stdout)
    assert diagnosis["ok"], result.output
    assert not env or {rank["backend"] for rank in diagnosis["ranks"]} == {"nccl"}


@BACKENDS
def test_every_family_passes_under_every_layout(run_case, tmp_path_factory, env):
    matrix = {"dtype": DTYPES, "batch": 2, "layout": LAYOUTS}
    cases = {name: example_case(name, matrix=matrix) for name in FAMILIES}
    cases["two-axes"] = example_case(matrix={"batch": 2, "layout": [{"ring": 2, "ulysses": 2}, {"ring": 4}]})
    run = run_together(run_case, tmp_path_factory, cases, "--device", "cuda", **env)
    assert {each["id"]: each["reason"] for each in run.combinations if each["status"] != "pass"} == {}
    assert all(share_compared(each) == 1 for each in run.combinations)
    assert not env or run.report["environment"]["backend"] == "nccl"


@BACKENDS
def test_the_demo_locates_its_fault(run_case, env):
    run = run_case(example_case("demo"), "--device", "cuda", env=env)
    assert run.code == 0, run.output
    found = {each["first_divergence"]["tap"] for each in run.select(status="xfail")}
    assert found == {"transformer_blocks.0.attn.to_out.0"}


def test_a_gpu_computes_what_the_cpu_does(run_case):
    case = example_case(matrix={"batch": 2}, store="all")
    outputs = []
    for device in ("cpu", "cuda"):
        run = run_case(case, "--device", device)
        with h5py.File(run.folder / run.one()["activations"]) as file:
            outputs.append(file["samples/1/taps/output"][...])
    np.testing.assert_allclose(*outputs, rtol=1e-4, atol=1e-4)
    assert not np.array_equal(*outputs)


def test_a_reference_on_the_cpu_judges_variants_on_the_gpu(run_case):
    matrix = {"dtype": DTYPES, "batch": [1, 2], "layout": [{}, {"ring": 2}]}
    run = run_case(example_case(matrix=matrix, reference={"device": "cpu"}), "--device", "cuda")
    assert run.code == 0, run.output


def test_running_out_of_gpu_memory_is_an_error_and_the_sweep_goes_on(run_case):
    case = example_case(matrix={"preset": ["huge", "default"]}, taps=["txt_in"], check={"rule": "allclose"})
    # 275 GB after the first linear, from inputs of 2 GB.
    config = {"num_attention_heads": 128, "num_layers": 1}
    inputs = {
        "hidden_states": {"shape": ["batch", "image", 16], "fill": 1},
        "img_shapes": {"per_sample": [[[2, 4096, 4096]]]},
    }
    case["presets"] = {"huge": {"model": {"config": config}, "dims": {"image": 2**25}, "inputs": inputs}}
    run = run_case(case, "--device", "cuda")
    assert run.one(preset="default")["status"] == "pass"
    assert "out of GPU memory" in run.one(preset="huge")["reason"]


@BACKENDS
def test_python_models(run_case, tmp_path_factory, env):
    right = example_case("known-bugs/qwen-ring-mask")
    right["matrix"] = {"dtype": DTYPES[:2], "batch": 2, "layout": [{}, {"ulysses": 2}, {"tp": 2}]}
    cases = {"right": right, "wrong": example_case("known-bugs/flux2-ulysses-mask")}
    cases["unet"] = example_case("unet3d", matrix={"batch": 2})
    run = run_together(run_case, tmp_path_factory, cases, "--device", "cuda", **env)
    for each in [*run.select(case="right"), *run.select(case="unet")]:
        assert share_compared(each) > 0.9
    for each in run.select(case="wrong", layout={"ulysses": 2}):
        assert first_tap(each).startswith("transformer_blocks.0.attn")
    assert not env or run.select(case="right", layout={"tp": 2})[0]["python"]["backend"] == "nccl"
