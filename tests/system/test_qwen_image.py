"""The built-in QwenImage against diffusers' own, on checkpoints that diffusers wrote."""

import pytest
import torch
from conftest import example_case
from diffusers import QwenImageTransformer2DModel
from diffusers_oracle import assert_matches_diffusers, save_checkpoint

EXAMPLE = example_case()
OTHER_SIZES = {
    "patch_size": 1,
    "in_channels": 5,
    "out_channels": None,
    "num_layers": 3,
    "attention_head_dim": 12,
    "num_attention_heads": 6,
    "joint_attention_dim": 7,
    "axes_dims_rope": [2, 4, 6],
}
OTHER_INPUTS = {
    "hidden_states": {"shape": ["batch", 36, 5]},
    "encoder_hidden_states": {"shape": ["batch", 5, 7]},
    "timestep": {"shape": ["batch"], "uniform": [0, 1]},
    "img_shapes": {"per_sample": [[[2, 3, 5], [1, 2, 3]]]},
}
MASK_WITH_HOLES = {
    "shape": ["batch", 5],
    "per_sample": [{"values": [1, 0, 1, 1, 0]}, {"values": [0, 0, 0, 1, 1]}],
}
CONTROLS = {"list": [{"shape": ["batch", 36, 72]}] * 2}

# A name, then the config, the case's dims and inputs, and options for save_pretrained.
MODELS = {
    "example": (EXAMPLE["model"]["config"], EXAMPLE["dims"], EXAMPLE["inputs"], {}),
    "edit-sharded": (
        OTHER_SIZES | {"zero_cond_t": True},
        {},
        OTHER_INPUTS | {"encoder_hidden_states_mask": MASK_WITH_HOLES},
        {"max_shard_size": "300KB"},
    ),
    "controlled": (
        OTHER_SIZES | {"use_additional_t_cond": True},
        {},
        OTHER_INPUTS
        | {
            "additional_t_cond": {"shape": ["batch"], "integers": [0, 2]},
            "controlnet_block_samples": CONTROLS,
        },
        {},
    ),
}


@pytest.fixture(scope="module", params=MODELS)
def checkpoint_and_run(request, run_case, tmp_path_factory):
    config, dims, inputs, options = MODELS[request.param]
    folder = save_checkpoint(
        QwenImageTransformer2DModel, config, tmp_path_factory.mktemp("weights"), **options
    )
    assert (len(list(folder.glob("*.safetensors"))) > 1) == bool(options)
    case = {
        "model": {"family": "qwen_image", "weights": str(folder)},
        "dims": dims,
        "inputs": inputs,
        "samples": 3,
        "matrix": {
            "dtype": ["float32", "bfloat16", "float16"],
            "batch": 2,
            "layout": [{"tp": 2}, {"ulysses": 2}],
        },
    }
    run = run_case(case)
    assert run.code == 0, run.output
    return folder, run


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_every_tap_of_the_reference_matches_diffusers(checkpoint_and_run, dtype):
    folder, run = checkpoint_and_run
    model = QwenImageTransformer2DModel.from_pretrained(folder, torch_dtype=getattr(torch, dtype))
    file = run.folder / run.select(dtype=dtype)[0]["reference"]
    assert_matches_diffusers(file, model, getattr(torch, dtype))


def test_every_tap_of_a_batched_parallel_run_matches_diffusers(checkpoint_and_run):
    folder, run = checkpoint_and_run
    model = QwenImageTransformer2DModel.from_pretrained(folder)
    for combination in run.select(dtype="float32"):
        assert_matches_diffusers(run.folder / combination["activations"], model)


def test_the_comparison_with_diffusers_notices_one_changed_weight(checkpoint_and_run):
    folder, run = checkpoint_and_run
    model = QwenImageTransformer2DModel.from_pretrained(folder)
    with torch.no_grad():
        model.transformer_blocks[1].attn.norm_added_k.weight[0] *= 1.001
    with pytest.raises(AssertionError, match=r"transformer_blocks\.1\.attn\.norm_added_k"):
        assert_matches_diffusers(run.folder / run.select(dtype="float32")[0]["reference"], model)
