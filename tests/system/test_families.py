"""The built-in Flux2, Mochi and MiniMax-H3 against diffusers' own, on checkpoints that diffusers wrote."""

from dataclasses import dataclass, field
from random import Random
from typing import Any

import h5py
import pytest
import torch
from conftest import example_case, write_case
from diffusers import Flux2Transformer2DModel, MiniMaxH3Transformer3DModel, MochiTransformer3DModel
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.models.modeling_utils import ModelMixin
from diffusers.models.transformers import transformer_mochi
from diffusers_oracle import (
    assert_matches_diffusers,
    read_arguments,
    read_tensor,
    relative_error,
    save_checkpoint,
    taps_of,
)
from drawn_models import Sizes, tensor, text_mask
from safetensors.torch import load_file

pytestmark = pytest.mark.filterwarnings("ignore:In CPU autocast")


class MochiTransformerBlock(transformer_mochi.MochiTransformerBlock, ModelMixin, ConfigMixin):
    """diffusers' block, with the mixins that it needs to save and load itself."""

    @register_to_config
    def __init__(
        self,
        dim,
        num_attention_heads,
        attention_head_dim,
        pooled_projection_dim,
        context_pre_only=False,
        eps=1e-6,
    ):
        sizes = dim, num_attention_heads, attention_head_dim, pooled_projection_dim
        super().__init__(*sizes, context_pre_only=context_pre_only, eps=eps)


CLASSES = {
    "flux2": Flux2Transformer2DModel,
    "mochi": MochiTransformer3DModel,
    "mochi_block": MochiTransformerBlock,
    "minimax_h3": MiniMaxH3Transformer3DModel,
}


@dataclass(frozen=True)
class Model:
    family: str
    config: dict[str, Any]
    inputs: dict[str, Any]
    dims: dict[str, Any] = field(default_factory=dict)


def example(name, **changes):
    case = example_case(name)
    return Model(
        case["model"]["family"], case["model"]["config"] | changes, case["inputs"], case.get("dims", {})
    )


MASK_WITH_HOLES = text_mask(Random(1), Sizes(heads=1, image=(1, 1, 1), text=9, lengths=[9, 6, 0], holes=True))
JOINT_MASKS = [{"values": [[[1, 0, 1, 1, 0] + [1] * 11]]}, {"values": [[[0, 0, 0, 1, 1, 0] + [1] * 10]]}]
BLOCK_INPUTS = {
    "hidden_states": tensor("batch", 7, 60),
    "encoder_hidden_states": tensor("batch", "text", 11),
    "encoder_attention_mask": MASK_WITH_HOLES,
    "temb": tensor("batch", 60),
    "image_rotary_emb": {"list": [tensor(7, 6, 5, uniform=[-1, 1], dtype="float32") for _ in range(2)]},
}
BLOCK_CONFIG = {"dim": 60, "num_attention_heads": 6, "attention_head_dim": 10, "pooled_projection_dim": 11}

# Each family's example, and a model that differs from it in every size.
MODELS = {
    "flux2-klein": example("flux2"),
    "flux2-guided": Model(
        "flux2",
        {
            "patch_size": 2,
            "in_channels": 5,
            "out_channels": 3,
            "num_layers": 1,
            "num_single_layers": 3,
            "attention_head_dim": 12,
            "num_attention_heads": 6,
            "joint_attention_dim": 7,
            "timestep_guidance_channels": 21,
            "mlp_ratio": 1.3,
            "axes_dims_rope": [2, 4, 6],
            "rope_theta": 50,
            "eps": 0.01,
        },
        {
            "hidden_states": tensor("batch", 11, 5),
            "encoder_hidden_states": tensor("batch", 5, 7),
            "timestep": tensor("batch", uniform=[0, 1]),
            "guidance": tensor("batch", uniform=[1, 5], dtype="float32"),
            "img_ids": tensor("batch", 11, 3, integers=[0, 40]),
            "txt_ids": tensor("batch", 5, 3, uniform=[0, 9]),
            "joint_attention_kwargs.attention_mask": tensor(
                "batch", 1, 1, 16, dtype="bool", per_sample=JOINT_MASKS
            ),
        },
    ),
    "mochi": example("mochi"),
    "mochi-holes": Model(
        "mochi",
        {
            "patch_size": 3,
            "num_attention_heads": 6,
            "attention_head_dim": 10,
            "num_layers": 3,
            "pooled_projection_dim": 11,
            "in_channels": 2,
            "out_channels": 5,
            "text_embed_dim": 24,
            "time_embed_dim": 9,
        },
        {
            "hidden_states": tensor("batch", 2, 3, 3, 15),
            "encoder_hidden_states": tensor("batch", "text", 24),
            "encoder_attention_mask": MASK_WITH_HOLES,
            "timestep": tensor("batch", uniform=[0, 1000]),
        },
        {"text": 9},
    ),
    "mochi-block": example("mochi-block"),
    "mochi-block-rotary": Model("mochi_block", BLOCK_CONFIG | {"eps": 0.01}, BLOCK_INPUTS, {"text": 9}),
    "mochi-block-last": Model(
        "mochi_block", BLOCK_CONFIG | {"context_pre_only": True}, BLOCK_INPUTS, {"text": 9}
    ),
    "minimax-h3": example("minimax-h3"),
    "minimax-h3-shuffled": Model(
        "minimax_h3",
        {
            "num_attention_heads": 6,
            "attention_head_dim": 21,
            "hidden_size": 19,
            "num_layers": 2,
            "num_refiner_layers": 1,
            "ffn_dim": 13,
            "in_channels": 3,
            "audio_in_channels": 5,
            "patch_size": [2, 1, 3],
            "text_dim": 7,
            "freq_dim": 11,
            "time_embed_hidden_dim": 17,
            "time_embed_dim": 9,
            "rope_freq_dim": 3,
            "rope_theta": 50.0,
            "norm_eps": 0.01,
            "qk_norm_eps": 0.02,
            "final_norm_eps": 0.03,
        },
        # Row 6 belongs to no stream.
        {
            "hidden_states": tensor("batch", 5, 18, dtype="float32"),
            "audio_hidden_states": tensor("batch", 2, 5),
            "encoder_hidden_states": tensor("batch", 3, 7),
            "timestep": tensor(3, uniform=[0, 1], dtype="float32"),
            "timestep_indices": tensor(11, integers=[0, 3]),
            "token_tags": tensor(11, integers=[0, 3]),
            "position_ids": tensor(11, 3, uniform=[0, 30], dtype="float32"),
            "text_indices": tensor(3, values=[7, 0, 3]),
            "audio_indices": tensor(2, values=[10, 1]),
            "video_indices": tensor(5, values=[2, 9, 4, 8, 5]),
        },
    ),
}
DTYPES = ["float32", "bfloat16", "float16"]


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    return {
        name: save_checkpoint(CLASSES[model.family], model.config, tmp_path_factory.mktemp(name))
        for name, model in MODELS.items()
    }


@pytest.fixture(scope="module")
def run(run_case, checkpoints, tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    for name, model in MODELS.items():
        case = {
            "model": {"family": model.family, "weights": str(checkpoints[name])},
            "dims": model.dims,
            "inputs": model.inputs,
            "samples": 3,
            "matrix": {"dtype": DTYPES, "batch": 2, "layout": [{"tp": 2}, {"ulysses": 2}]},
        }
        write_case(folder, case, name)
    run = run_case(folder)
    assert run.code == 0, run.output
    return run


def load(checkpoints, name, dtype=torch.float32):
    """Loads like `from_pretrained`, which needs accelerate for a class that keeps modules in float32."""
    model = CLASSES[MODELS[name].family](**MODELS[name].config)
    model.load_state_dict(load_file(checkpoints[name] / "diffusion_pytorch_model.safetensors"))
    for path, weight in model.named_parameters():
        if set(path.split(".")).isdisjoint(model._keep_in_fp32_modules or []):
            weight.data = weight.data.to(dtype)
    return model.eval()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", MODELS)
def test_every_tap_of_the_reference_matches_diffusers(run, checkpoints, name, dtype):
    file = run.folder / run.select(case=name, dtype=dtype)[0]["reference"]
    assert_matches_diffusers(file, load(checkpoints, name, getattr(torch, dtype)), getattr(torch, dtype))


@pytest.mark.parametrize("name", MODELS)
def test_every_tap_of_a_batched_parallel_run_matches_diffusers(run, checkpoints, name):
    model = load(checkpoints, name)
    for combination in run.select(case=name, dtype="float32"):
        assert_matches_diffusers(run.folder / combination["activations"], model)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", ["flux2-klein", "flux2-guided", "mochi", "mochi-block", "minimax-h3"])
def test_half_precision_rounds_in_the_same_places_as_diffusers(run, checkpoints, name, dtype):
    """A rounding in another place would move every sample by a thousandth or so.

    One sample is enough, since float32's last bit can tip a rounding now and then, and since diffusers' Mochi
    drops masked keys where lockstep masks them, which sums in another order.
    """
    model = load(checkpoints, name, dtype)
    file = run.folder / run.select(case=name, dtype=str(dtype).removeprefix("torch."))[0]["reference"]

    def worst_error(sample):
        theirs = taps_of(model, read_arguments(sample["inputs"]))
        return max(relative_error(read_tensor(sample["taps"][tap]), theirs[tap]) for tap in theirs)

    with h5py.File(file) as stored:
        assert min(map(worst_error, stored["samples"].values())) < 1e-6
