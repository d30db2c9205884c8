"""Each family's validation of a case, and that the shipped cases fit their models."""

import json
import struct

import diffusers
import pytest
import torch
from conftest import ROOT, example_case, write_case
from drawn_models import tensor

MASK = "joint_attention_kwargs.attention_mask"
PADDED_TEXT = {"image": 64, "text": {"size": 16, "lengths": [3, 9]}}
TRIM = {"padding": "trim"}


def bad_case(example, key, message, *, config=None, inputs=None, **sections):
    """Returns the changed example, the key on whose line the error must be, and part of the message."""
    case = example_case(example, **sections)
    case["model"]["config"] |= config or {}
    case["inputs"] |= inputs or {}
    return pytest.param(case, key, message, id=f"{example}: {message}")


def bad_key(example, key, value, message):
    return bad_case(example, key, message, config={key: value})


def bad_input(example, name, value, message, **sections):
    return bad_case(example, name, message, inputs={name: value}, **sections)


BAD_CASES = [
    bad_key("flux2", "axes_dims_rope", [4, 4, 4, 2], "add up to attention_head_dim (16)"),
    bad_key("flux2", "axes_dims_rope", [3, 5, 4, 4], "must be even numbers"),
    bad_key("flux2", "mlp_ratio", 0.001, "gives the feed-forward 0.064 channels"),
    bad_key("flux2", "mlp_ratio", 1e30, "it needs from 1 to"),
    bad_key("flux2", "num_single_layer", 1, "unknown config key 'num_single_layer'"),
    bad_input("flux2", "kv_cache_mode", "extract", "does not implement the input 'kv_cache_mode'"),
    bad_input(
        "flux2", "joint_attention_kwargs.scale", 0.5, "implement the input 'joint_attention_kwargs.scale'"
    ),
    bad_input("flux2", "img_ids", tensor(63, 4, fill=0), "takes [64, 4] or [batch, 64, 4]"),
    bad_input("flux2", "guidance", tensor(1), "takes [batch]"),
    bad_input("flux2", MASK, tensor("batch", 1, 1, 80, fill=0.5), "must hold booleans"),
    bad_input("flux2", MASK, tensor("batch", "text", mask="text"), "takes [batch, 1, 1, 80]"),
    bad_input("flux2", MASK, tensor("batch", 80, fill=0, dtype="bool"), "no token to attend to"),
    bad_input(
        "flux2",
        "txt_ids",
        tensor(16, 4, fill=0),
        "same padded dims",
        dims=PADDED_TEXT,
        matrix=TRIM,
        patches={},
    ),
    bad_key("mochi", "activation_fn", "geglu", "implements 'activation_fn' only as \"swiglu\""),
    bad_key("mochi", "qk_norm", "layer_norm", "implements 'qk_norm' only as \"rms_norm\""),
    bad_key("mochi", "text_embed_dim", 12, "multiple of the attention pool's 8 heads"),
    bad_key("mochi", "attention_head_dim", 7, "must be even"),
    bad_input("mochi", "hidden_states", tensor("batch", 4, 2, 5, 8), "patch_size 2 does not divide"),
    bad_input("mochi", "hidden_states", tensor("batch", 4, 2, "text", 8), "cannot take under", matrix=TRIM),
    bad_input("mochi", "encoder_attention_mask", tensor("batch", 19, fill=1), "takes [batch, 20]"),
    bad_input(
        "mochi", "encoder_attention_mask", tensor("batch", 20, fill=1), "same padded dims", matrix=TRIM
    ),
    bad_input("mochi", "attention_kwargs.scale", 0.5, "does not implement the input"),
    bad_key("mochi-block", "dim", 700, "must be num_attention_heads times attention_head_dim (768)"),
    bad_key("mochi-block", "pooled_projection_dim", None, "which has no default"),
    bad_input("mochi-block", "image_rotary_emb", {"list": [tensor(16, 12, 32)]}, "a list of two tensors"),
    bad_key("minimax-h3", "rope_freq_dim", 3, "rotates 18 channels of a head"),
    bad_key("minimax-h3", "patch_size", [2, 2], "must be [frames, rows, columns]"),
    bad_input("minimax-h3", "token_tags", tensor(18, integers=[0, 4]), "between 0 and 2, and reaches 3"),
    bad_input(
        "minimax-h3", "timestep_indices", tensor(18, integers=[-1, 2]), "between 0 and 1, and reaches -1"
    ),
    bad_input("minimax-h3", "timestep_indices", tensor(18), "must hold integers"),
    bad_input("minimax-h3", "text_indices", tensor(3, values=[0, 1, 2]), "takes [4]"),
    bad_input(
        "minimax-h3", "text_indices", tensor(4, values=[0, 1, 2, 18]), "between 0 and 17, and reaches 18"
    ),
    bad_input("minimax-h3", "text_indices", tensor(4, values=[0, 1, 1, 3]), "names row 1 twice"),
    bad_input("minimax-h3", "text_indices", tensor(4, integers=[0, 4]), "cannot be random"),
    bad_input("minimax-h3", "audio_indices", tensor(6, values=[3, 5, 6, 7, 8, 9]), "so does 'text_indices'"),
    bad_input(
        "minimax-h3",
        "encoder_hidden_states",
        tensor("batch", "prompt", 8),
        "cannot take under `padding: trim`",
        dims={"text": 4, "audio": 6, "video": 8, "prompt": {"size": 4, "lengths": [2]}},
        matrix=TRIM,
    ),
]


@pytest.mark.parametrize(("case", "key", "message"), BAD_CASES)
def test_a_bad_case_gets_one_error_at_its_line(lockstep, tmp_path, case, key, message):
    file = write_case(tmp_path, case)
    result = lockstep("plan", file)
    assert (result.code, result.stderr.count(": error: ")) == (2, 1), result.output
    assert message in result.stderr
    # A list or a mapping starts on the line after its key.
    line = int(result.stderr.removeprefix(f"{file}:").split(":")[0])
    assert any(f"{key}:" in text for text in file.read_text().splitlines()[line - 2 : line]), result.stderr


def save_sparse_checkpoint(model, folder):
    """Writes the model's config, and a sparse weights file that has only a header."""
    model.save_config(folder)
    header, end = {}, 0
    for name, weight in model.state_dict().items():
        start, end = end, end + 2 * weight.numel()
        header[name] = {"dtype": "BF16", "shape": list(weight.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with (folder / "diffusion_pytorch_model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)


@pytest.mark.parametrize(
    ("name", "class_name", "depth"),
    [
        ("qwen-image", "QwenImageTransformer2DModel", {"num_layers": 1}),
        ("flux2", "Flux2Transformer2DModel", {"num_layers": 1, "num_single_layers": 1}),
        ("mochi", "MochiTransformer3DModel", {"num_layers": 2}),
        ("minimax-h3", "MiniMaxH3Transformer3DModel", {"num_layers": 1}),
    ],
)
def test_a_whole_case_fits_a_checkpoint_of_the_published_widths(lockstep, tmp_path, name, class_name, depth):
    with torch.device("meta"):
        save_sparse_checkpoint(getattr(diffusers, class_name)(**depth), tmp_path)
    variable = f"{name.upper().replace('-', '_')}_CHECKPOINT"
    file = ROOT / f"cases/nightly/whole/{name}-whole.yaml"
    result = lockstep("plan", file, env={variable: str(tmp_path)})
    assert result.code == 0, result.output

    # With no config but the depth, the family's own defaults must describe the same weights.
    (tmp_path / "config.json").write_text(json.dumps(depth))
    result = lockstep("plan", file, env={variable: str(tmp_path)})
    assert result.code == 0, result.output
