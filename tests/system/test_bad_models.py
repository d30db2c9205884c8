"""A case that does not fit its model or checkpoint gets one message, before anything is launched."""

import json
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from conftest import ROOT, example_case, write_case

EXAMPLE = (ROOT / "cases/qwen-image.yaml").read_text()
WEIGHTS = "diffusion_pytorch_model.safetensors"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Checkpoints of the example's model, as diffusers writes them."""
    import torch
    from diffusers import QwenImageTransformer2DModel

    folder = tmp_path_factory.mktemp("saved")
    model = QwenImageTransformer2DModel(**example_case()["model"]["config"])
    model.save_pretrained(folder / "whole")
    model.save_pretrained(folder / "sharded", max_shard_size="500KB")
    model.save_pretrained(folder / "pipeline/transformer")
    model.to(torch.float16)
    model.save_pretrained(folder / "pipeline/transformer", variant="fp16")
    model.save_pretrained(folder / "variant", variant="fp16", max_shard_size="300KB")
    return folder


@pytest.fixture
def whole(saved, tmp_path):
    return shutil.copytree(saved / "whole", tmp_path / "whole")


@pytest.fixture
def sharded(saved, tmp_path):
    return shutil.copytree(saved / "sharded", tmp_path / "sharded")


@pytest.fixture
def error_for(lockstep, tmp_path):
    """Gives a case to `plan` and to `run`, and returns the one message that both must print."""

    def call(case):
        file = write_case(tmp_path, case)
        planned = lockstep("plan", file, cwd=tmp_path)
        before = set(tmp_path.iterdir())
        ran = lockstep("run", file, cwd=tmp_path)
        assert (planned.code, ran.code) == (2, 2), planned.output + ran.output
        assert set(tmp_path.iterdir()) == before
        assert (planned.stdout, ran.stdout) == ("", "")
        assert ran.stderr == planned.stderr
        # Nothing but the message, and perhaps the line with a caret under it.
        assert re.fullmatch(r".+: error: .+\n(  .+\n +\^\n)?", ran.stderr), ran.stderr
        return ran.stderr.splitlines()[0].replace(f"{tmp_path}/", "")

    return call


def with_weights(path, **config):
    return example_case(model={"family": "qwen_image", "weights": str(path), "config": config})


def line_of(text, part):
    return text[: text.index(part)].count("\n") + 1


@pytest.mark.parametrize(
    ("old", "new", "place", "cause"),
    [
        ("qwen_image", "qwen_imag", None, "unknown family 'qwen_imag'; did you mean 'qwen_image'?"),
        ("num_layers:", "num_layer:", None, "unknown config key 'num_layer'; did you mean 'num_layers'?"),
        ("num_layers: 2", "num_layers: two", None, "'num_layers' must be a positive integer, not \"two\""),
        ("[8, 4, 4]", "[8, 4, 2]", None, "add up to attention_head_dim (16)"),
        ("{tp: 2}", "{tp: 3}", None, "tp 3 does not divide the model's 4 attention heads"),
        ("  timestep:", "  timesteps:", None, "unknown input 'timesteps'; did you mean 'timestep'?"),
        ("  timestep:", "  # timestep:", "inputs:", "the model needs the input 'timestep', which is missing"),
        ("image, 16]", "image, 12]", None, "has shape [batch, 16, 12], and the model takes [batch, any, 16]"),
        ("uniform: [0, 1]", "file: absent.npy", None, "absent.npy: no such file"),
    ],
)
def test_an_error_in_the_case_is_reported_at_its_line(error_for, old, new, place, cause):
    message = error_for(EXAMPLE.replace(old, new, 1))
    assert message.startswith(f"case.yaml:{line_of(EXAMPLE, place or old)}:")
    assert message.endswith(cause)


@pytest.mark.parametrize("name", ["whole", "sharded", "pipeline", "variant"])
def test_what_diffusers_saved_is_accepted(lockstep, saved, tmp_path, name):
    result = lockstep("plan", write_case(tmp_path, with_weights(saved / name)))
    assert result.code == 0, result.output


def test_a_truncated_checkpoint(error_for, whole):
    contents = (whole / WEIGHTS).read_bytes()
    (whole / WEIGHTS).write_bytes(contents[:-1])
    assert error_for(with_weights(whole)) == (
        f"whole/{WEIGHTS}: error: truncated: the file has {len(contents) - 1} bytes, "
        f"and its header describes {len(contents)}"
    )


def test_a_git_lfs_pointer(error_for, whole):
    (whole / WEIGHTS).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
    assert error_for(with_weights(whole)).startswith(f"whole/{WEIGHTS}: error: a Git LFS pointer")


@pytest.mark.parametrize("indexed", [True, False])
def test_a_missing_shard(error_for, sharded, indexed):
    shards = sorted(sharded.glob("*.safetensors"))
    shards[1].unlink()
    if not indexed:
        (sharded / f"{WEIGHTS}.index.json").unlink()
    message = error_for(with_weights(sharded))
    assert message.startswith("sharded")
    assert message.endswith(f"1 of {len(shards)} shards is missing: {shards[1].name}")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"num_layers": 3}, "32 weights missing (transformer_blocks.2."),
        ({"num_layers": 1}, "32 weights that the model does not have (transformer_blocks.1."),
        ({"out_channels": 2}, "2 weights of the wrong shape (proj_out.bias is [16] instead of [8], "),
    ],
)
def test_a_checkpoint_of_another_size(error_for, sharded, config, cause):
    message = error_for(with_weights(sharded, **config))
    assert message.startswith("case.yaml:3:")
    assert f"the checkpoint sharded does not fit the model: {cause}" in message


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("_class_name", "AutoencoderKL", "the checkpoint is of class AutoencoderKL"),
        ("num_layers", [2], "'num_layers' must be a positive integer, not [2]"),
        ("use_layer3d_rope", True, "implements 'use_layer3d_rope' only as false"),
    ],
)
def test_an_error_in_config_json_is_reported_at_its_line(error_for, whole, key, value, cause):
    file = whole / "config.json"
    text = json.dumps({**json.loads(file.read_text()), key: value}, indent=2)
    file.write_text(text)
    message = error_for(with_weights(whole))
    assert message.startswith(f"whole/config.json:{line_of(text, json.dumps(key))}:3: error: ")
    assert cause in message


def with_latents(file: Path, **more):
    case = example_case(matrix={"batch": 2}, samples=3)
    case["inputs"]["hidden_states"].update(file=str(file), **more)
    return case


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((2, 16, 16), object), "holds pickled Python objects"),
        (np.zeros((2, 16, 8), "f4"), "holds a tensor of shape [2, 16, 8]"),
    ],
)
def test_an_unsuitable_file_from_numpy(error_for, tmp_path, array, cause):
    np.save(tmp_path / "x.npy", array)
    assert re.match(
        rf"case.yaml:\d+:\d+: error: x.npy: {re.escape(cause)}", error_for(with_latents(tmp_path / "x.npy"))
    )


def test_files_from_numpy_safetensors_and_h5py_reach_the_model(run_case, tmp_path):
    from safetensors.numpy import save_file

    random = np.random.default_rng(0)
    written = {
        "hidden_states": random.normal(size=(2, 16, 16)).astype("f2"),
        "encoder_hidden_states": random.normal(size=(3, 8, 16)).astype("f4"),
        "timestep": random.uniform(size=3).astype("f4"),
    }
    np.save(tmp_path / "x.npy", written["hidden_states"])
    save_file(written, tmp_path / "x.safetensors")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["steps/t"] = written["timestep"]
    case = with_latents(tmp_path / "x.npy")
    case["inputs"]["encoder_hidden_states"].update(
        file=str(tmp_path / "x.safetensors"), key="encoder_hidden_states"
    )
    case["inputs"]["timestep"] = {"shape": ["batch"], "file": str(tmp_path / "x.h5"), "key": "steps/t"}

    run = run_case(case)
    assert run.code == 0, run.output
    with h5py.File(run.folder / run.one(batch=2)["reference"]) as stored:
        for name, rows in written.items():
            for sample in range(3):
                np.testing.assert_array_equal(
                    stored[f"samples/{sample}/inputs/{name}"][0], rows[sample % len(rows)]
                )
