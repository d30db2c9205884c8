"""`lockstep init` prints cases that run as they are."""

import json
from collections import Counter

import diffusers
import pytest
import torch
import yaml
from conftest import write_case

FAMILIES = ["qwen_image", "flux2", "mochi", "mochi_block", "minimax_h3"]

# Each differs from its family's starter in every size that an input depends on.
CHECKPOINTS = {
    "editing": (
        "qwen_image",
        "QwenImageTransformer2DModel",
        """{num_layers: 1, num_attention_heads: 3, attention_head_dim: 8, axes_dims_rope: [4, 2, 2],
            in_channels: 12, out_channels: 3, joint_attention_dim: 20, zero_cond_t: true}""",
    ),
    "one-head": (
        "qwen_image",
        "QwenImageTransformer2DModel",
        """{num_layers: 1, num_attention_heads: 1, attention_head_dim: 16, axes_dims_rope: [8, 4, 4],
            in_channels: 8, out_channels: 2, joint_attention_dim: 12, use_additional_t_cond: true}""",
    ),
    "guided": (
        "flux2",
        "Flux2Transformer2DModel",
        """{num_layers: 1, num_single_layers: 1, num_attention_heads: 2, attention_head_dim: 12,
            axes_dims_rope: [4, 4, 4], in_channels: 6, joint_attention_dim: 20, guidance_embeds: true}""",
    ),
    "video": (
        "mochi",
        "MochiTransformer3DModel",
        """{num_layers: 2, num_attention_heads: 2, attention_head_dim: 8, pooled_projection_dim: 12,
            patch_size: 3, in_channels: 3, text_embed_dim: 24, time_embed_dim: 8}""",
    ),
    "packed": (
        "minimax_h3",
        "MiniMaxH3Transformer3DModel",
        """{num_layers: 1, num_refiner_layers: 1, num_attention_heads: 2, attention_head_dim: 16,
            hidden_size: 24, ffn_dim: 32, in_channels: 3, patch_size: [1, 1, 2], audio_in_channels: 5,
            text_dim: 10, freq_dim: 8, time_embed_hidden_dim: 24, time_embed_dim: 16, rope_freq_dim: 2}""",
    ),
}


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    # Characters that are special in YAML and in a case's variables.
    folder = tmp_path_factory.mktemp("init") / 'a: "b" #${C}'
    torch.manual_seed(0)
    for name, (_, class_name, config) in CHECKPOINTS.items():
        getattr(diffusers, class_name)(**yaml.safe_load(config)).save_pretrained(
            folder / name / "transformer"
        )
    return folder


@pytest.fixture(scope="module")
def printed(lockstep, checkpoints):
    # A relative path to a pipeline's folder.
    results = {name: lockstep("init", name, cwd=checkpoints) for name in [*FAMILIES, *CHECKPOINTS]}
    for result in results.values():
        assert (result.code, result.stderr) == (0, "")
    return {name: result.stdout for name, result in results.items()}


def test_every_printed_case_passes_as_it_is(printed, run_case, tmp_path):
    for name, text in printed.items():
        write_case(tmp_path, text, name)
    run = run_case(tmp_path)
    assert run.code == 0, run.output
    assert set(run.statuses.values()) == {"pass"}
    counts = Counter(each["case"] for each in run.combinations)
    assert counts == {name: 12 if name == "one-head" else 20 for name in printed}


def test_a_checkpoint_gives_the_family_the_weights_and_the_layouts(printed):
    for name, (family, _, _) in CHECKPOINTS.items():
        model = yaml.safe_load(printed[name])["model"]
        assert model["family"] == family
        assert model["weights"].endswith(name)
    layouts = {name: yaml.safe_load(printed[name])["matrix"]["layout"] for name in CHECKPOINTS}
    assert layouts["editing"] == [{}, {"tp": 3}, {"ulysses": 3}, {"sp": 2}, {"ring": 2}]
    assert layouts["one-head"] == [{}, {"sp": 2}, {"ring": 2}]
    assert "guidance" in yaml.safe_load(printed["guided"])["inputs"]


def test_every_family_is_tested_here(lockstep):
    result = lockstep("init", "no-such-thing")
    assert (result.code, result.stdout) == (2, "")
    assert sorted(result.stderr.strip().split("expected one of ")[1].split(", ")) == sorted(FAMILIES)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"_class_name": "UNet2DModel"}, 'no built-in family is a "UNet2DModel"'),
        ({"_class_name": None}, "start from `lockstep init FAMILY`"),
        ({"use_layer3d_rope": True}, "implements 'use_layer3d_rope' only as false"),
    ],
)
def test_a_checkpoint_that_cannot_run_gets_no_case(lockstep, checkpoints, tmp_path, changes, message):
    source = checkpoints / "editing/transformer"
    config = json.loads((source / "config.json").read_text()) | changes
    (tmp_path / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v is not None}))
    for weights in source.glob("*.safetensors"):
        (tmp_path / weights.name).symlink_to(weights)
    result = lockstep("init", tmp_path)
    assert (result.code, result.stdout) == (2, "")
    assert message in result.stderr


def test_an_empty_folder_gets_no_case(lockstep, tmp_path):
    result = lockstep("init", tmp_path)
    assert (result.code, result.stdout) == (2, "")
    assert "safetensors" in result.stderr
