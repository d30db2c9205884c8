"""Weights that differ from the reference's, and ports with fused modules."""

import runpy

import h5py
import numpy as np
import pytest
import torch
from python_cases import MODELS, first_tap, run_together, share_compared
from safetensors.torch import save_file

PORTS = MODELS / "ports.py"
PATCHES = {name: {"python": f"{PORTS}:{name}"} for name in ("swap_chunks", "rescale")}
FAULTY_LAYOUTS = [{"tp": 2, "options": {"shard": 0}}, {"tp": 2, "options": {"unloaded": 1}}]
FUSE = {"qkv": ["to_q", "to_k", "to_v"], "gate_up": ["gate", "up"]}
BAD_RULES = {
    "'kv: [k, v]' in reference.fuse matches no weight": FUSE | {"kv": ["k", "v"]},
    "the reference has blocks.0.to_k.bias, but no blocks.0.v.bias": {"qkv": ["to_q", "to_k", "v"]},
    "blocks.0.both.weight: its parts are [16, 16, 1] and [16, 16]": {"both": ["gate", "to_out"]},
}


def case(model=None, **rest):
    return {
        "model": {"python": f"{PORTS}:Port", "parallelize": f"{PORTS}:shard_heads", **(model or {})},
        "inputs": {"x": {"shape": ["batch", 6, 16]}},
        "patches": PATCHES,
        **rest,
    }


def port(weights=None, reference_weights=None, fuse=FUSE, **rest):
    plain = {"python": f"{PORTS}:Plain"} | ({"weights": reference_weights} if reference_weights else {})
    reference = {"model": plain, "rename": {"blocks.*": "layers.*", "to_out": "o_proj"}, "fuse": fuse}
    return case({"weights": weights or "random"}, reference=reference, **rest)


@pytest.fixture(scope="module")
def plain():
    torch.manual_seed(0)
    return runpy.run_path(PORTS)["Plain"]()


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory, plain):
    folder, port_weights = tmp_path_factory.mktemp("weights"), runpy.run_path(PORTS)["port_weights"]
    states = {"plain": plain.state_dict(), "port": port_weights(plain), "qvk": port_weights(plain, "qvk")}
    files = {name: str(folder / f"{name}.safetensors") for name in states}
    for name, state in states.items():
        save_file(state, files[name])
    cases = {f"bad-{index}": port(fuse=fuse) for index, fuse in enumerate(BAD_RULES.values())}
    cases |= {
        "random": port(matrix={"dtype": "bfloat16", "batch": 2, "layout": [{}, {"tp": 2}]}),
        "swapped": port(matrix={"patch": "swap_chunks"}, taps=["*.qkv", "*.o_proj"]),
        "plain-names": port(files["plain"], backward=True),
        "port-names": port(files["port"]),
        "misloaded": port(files["qvk"], files["plain"]),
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


@pytest.mark.parametrize("name", ["random", "plain-names", "port-names"])
def test_a_right_port_passes_with_every_tap_compared(run, name):
    for combination in (each for each in run.combinations if each["case"] == name):
        assert share_compared(combination) == 1, combination["uncompared"]
        assert combination["reason"] is None


def test_the_reference_stores_joined_taps_and_gradients(run, plain):
    block = plain.blocks[0]
    with h5py.File(run.folder / run.one(case="plain-names")["reference"]) as file, torch.no_grad():
        normed = block.norm(torch.from_numpy(file["samples/0/inputs/x"][()]))
        joined = torch.cat([block.to_q(normed), block.to_k(normed), block.to_v(normed)], -1)
        taps = file["samples/0/taps"]
        np.testing.assert_allclose(taps["layers.0.qkv"], joined, atol=1e-6)
        assert taps["grad:layers.0.gate_up#2"].shape == (1, 32, 6)
        assert taps["grad:layers.0.qkv.weight"].shape == (32, 16)


def test_chunks_in_the_wrong_order_diverge(run):
    swapped = run.one(case="swapped")
    assert (first_tap(swapped), swapped["weights"]) == ("layers.1.o_proj", None)
    assert swapped["taps"]["compared"] == 7


def test_weights_fused_in_the_wrong_order_are_named(run):
    misloaded = run.one(case="misloaded")
    assert misloaded["status"] == "diverged"
    assert misloaded["reason"].startswith(
        "the weight layers.0.qkv.weight has the reference's values in another order, like layers.0.qkv.bias"
    )


@pytest.mark.parametrize(("index", "message"), list(enumerate(BAD_RULES)))
def test_a_rule_that_does_not_fit_is_an_error(run, index, message):
    combination = run.one(case=f"bad-{index}")
    assert combination["status"] == "error"
    assert message in combination["reason"]
