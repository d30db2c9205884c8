"""Checkpoints and inputs as torch, safetensors, numpy and diffusers write them."""

import argparse
import json
import os
import pickle
import re
import tarfile
import zipfile

import h5py
import numpy as np
import pytest
import torch
from conftest import example_case, write_case
from python_cases import MODELS, run_together
from safetensors.torch import save_file

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz]
CHANCE = torch.Generator().manual_seed(0)
X = torch.randn(2, 3, 4, generator=CHANCE)
FLAT = torch.randn(60, generator=CHANCE)
# Views of one storage, of which one is transposed and one has gaps.
STATE = {"up.weight": FLAT[1:25].view(6, 4), "up.bias": FLAT[30:42:2], "down.weight": FLAT[36:].view(6, 4).T}
EMA = {name: value * 2 for name, value in STATE.items()}
NARROW = {**STATE, "down.weight": STATE["down.weight"].to(torch.float8_e4m3fn)}
SCALED = {**NARROW, "down.weight_scale": torch.tensor(0.3)}


def save_legacy(value, file):
    torch.save(value, file, _use_new_zipfile_serialization=False)


def save_safetensors(tensors, file):
    save_file({name: value.contiguous().clone() for name, value in tensors.items()}, file)


def under(prefix, tensors):
    return {prefix + name: value for name, value in tensors.items()}


def optimizer_state():
    parameter = torch.nn.Parameter(torch.ones(3))
    optimizer = torch.optim.Adam([parameter])
    parameter.sum().backward()
    optimizer.step()
    return optimizer.state_dict()


def assert_identical(lockstep, a, b, count):
    result = lockstep("diff", a, b, "--rule", "bitwise")
    assert (result.code, f"{count} identical" in result.stdout) == (0, True), result.output


@pytest.mark.parametrize("save", [torch.save, save_legacy])
def test_every_kind_of_tensor_has_the_values_that_torch_gives_it(lockstep, tmp_path, save):
    base = torch.randn(5, 6, 7, generator=CHANCE)
    dtypes = [torch.bool, torch.uint8, torch.int16, torch.int64, torch.half, torch.bfloat16, torch.complex64]
    tensors = {str(dtype): (base * 9).abs().to(dtype).permute(2, 0, 1) for dtype in dtypes} | {
        "whole": base,
        "slice": base[1:, ::2, 3],
        "expanded": base[2, 1].expand(3, 7),
        "scalar": base[4, 5, 6],
        "tiny": torch.tensor([7], dtype=torch.int8),
        "parameter": torch.nn.Parameter(base.double()),
        "größe": base[0],
    }
    save({"epoch": 3, "none": torch.ones(0, 2), "a": [None, tensors]}, tmp_path / "x.pt")
    save_safetensors({"none": torch.ones(0, 2), **under("a.1.", tensors)}, tmp_path / "x.safetensors")
    assert_identical(lockstep, tmp_path / "x.safetensors", tmp_path / "x.pt", len(tensors) + 1)


@pytest.mark.parametrize(("save", "name"), [(torch.save, "x.pt"), (save_safetensors, "x.safetensors")])
def test_every_float8_byte_has_the_value_that_torch_gives_it(lockstep, tmp_path, save, name):
    every_byte = torch.arange(256, dtype=torch.uint8).view(16, 16)
    tensors = {str(dtype): every_byte.clone().view(dtype).T for dtype in [*FLOAT8, torch.float8_e8m0fnu]}
    save(tensors, tmp_path / name)
    # The bits of a NaN differ between converters, so only its sign is kept.
    wide = {name: value.float() for name, value in tensors.items()}
    for key, value in wide.items():
        negative = (every_byte.T >= 128) & (not key.endswith(("fnuz", "fnu")))
        value[value.isnan()] = torch.tensor(torch.nan).copysign(0.5 - negative.float())[value.isnan()]
    save_safetensors(wide, tmp_path / "wide.safetensors")
    assert_identical(lockstep, tmp_path / "wide.safetensors", tmp_path / name, len(tensors))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_numpy_arrays_of_either_order_and_byte_order(lockstep, tmp_path, save):
    values = np.random.default_rng(0).normal(size=(2, 3, 5)) * 99
    plain = {code: values.astype(code) for code in ("i2", "i8", "f2", "f4", "f8")} | {
        "c8": np.complex64(1 + 2j)
    }
    plain = {order + code: np.asarray(array) for code, array in plain.items() for order in "CF"}
    np.savez(tmp_path / "plain.npz", **plain)
    save(
        tmp_path / "x.npz", **{key: array.astype(">" + key[1:], order=key[0]) for key, array in plain.items()}
    )
    assert_identical(lockstep, tmp_path / "plain.npz", tmp_path / "x.npz", len(plain))


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_each_unreadable_file_gets_one_message(lockstep, tmp_path):
    causes = {}

    def file(name, cause):
        causes[name] = cause
        return tmp_path / name

    torch.save(X, tmp_path / "good.pt")
    save_legacy(X, tmp_path / "old.pt")
    file("cut.pt", "damaged or truncated").write_bytes((tmp_path / "good.pt").read_bytes()[:-30])
    file("cut-old.pt", "damaged or truncated").write_bytes((tmp_path / "old.pt").read_bytes()[:-1])
    file("empty.pt", "the file is empty").touch()
    file("pointer.ckpt", "a Git LFS pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    file("page.pth", "not a safetensors, PyTorch, ").write_text("<!DOCTYPE html>")
    file("plain.pt", "a pickle that torch.save did not write").write_bytes(pickle.dumps({"x": 1}))
    torch.save({"x": X, "args": argparse.Namespace()}, file("args.pt", "it needs argparse.Namespace, which"))
    torch.save(torch.nn.Linear(1, 1), file("module.pt", "it needs torch.nn.modules.linear.Linear, which"))
    torch.save(MakesFolder(tmp_path / "made"), file("code.pt", "it needs posix.mkdir, which"))
    save_legacy(MakesFolder(tmp_path / "made"), file("code-old.pt", "it needs posix.mkdir, which"))
    torch.save(X, file("protocol.pt", "has a pickle protocol"), pickle_protocol=4)
    torch.save({"epoch": 1}, file("nothing.pt", "holds no tensor"))
    torch.save({"a": X, "b": [X]}, file("two.pt", "several tensors (a, b.0); choose one with `key`"))
    torch.save({"a.b": X, "a": {"b": X}}, file("twice.pt", "holds 'a.b' twice"))
    torch.save(X.to_sparse(), file("sparse.pt", "is sparse"))
    torch.save(X.to("meta"), file("meta.pt", "has no values"))
    torch.save(X.cfloat().conj(), file("conjugate.pt", "is a lazy conjugate"))
    torch.save(X.to(torch.uint16), file("unsigned.pt", "has dtype uint16, which is not supported"))
    with tarfile.open(file("tar.pth", "is a tar archive"), "w") as archive:
        archive.add(tmp_path / "good.pt", "pickle")
    with (
        zipfile.ZipFile(tmp_path / "good.pt") as good,
        zipfile.ZipFile(file("deflated.pt", "was compressed"), "w", zipfile.ZIP_DEFLATED) as deflated,
        zipfile.ZipFile(file("short.pt", "damaged"), "w") as short,
        zipfile.ZipFile(file("big.pt", "big-endian"), "w") as big,
        zipfile.ZipFile(file("script.pt", "TorchScript"), "w") as script,
    ):
        script.writestr("good/constants.pkl", "")
        for name in good.namelist():
            contents = good.read(name)
            deflated.writestr(name, contents)
            script.writestr(name, contents)
            short.writestr(name, contents[:-4] if "/data/" in name else contents)
            big.writestr(name, "big" if name.endswith("byteorder") else contents)

    inputs = {f"x{index}": {"file": name} for index, name in enumerate([*causes, "good.pt", "old.pt"])}
    case = {"model": {"python": f"{MODELS}/loaded.py:Net"}, "inputs": inputs}
    result = lockstep("plan", write_case(tmp_path, case))
    messages = re.findall(rf"error: {tmp_path}/(\S+): (.*)", result.stderr)
    assert (result.code, [name for name, _ in messages]) == (2, list(causes)), result.output
    for name, message in messages:
        assert causes[name] in message, name
    assert not (tmp_path / "made").exists()


def test_the_interpreter_of_the_case_reads_the_files(lockstep, tmp_path):
    torch.save(STATE, tmp_path / "w.pt")
    torch.save(X, tmp_path / "x.pt")
    (tmp_path / "torch.py").write_text("raise ImportError('no torch here')")
    model = {"python": f"{MODELS}/loaded.py:Net", "weights": "w.pt", "env": {"PYTHONPATH": "."}}
    result = lockstep("plan", write_case(tmp_path, {"model": model, "inputs": {"x": {"file": "x.pt"}}}))
    found = re.findall(r"(\w\.pt):.* needs a Python with torch: .*ImportError: no torch here", result.stderr)
    assert (result.code, sorted(found)) == (2, ["w.pt", "x.pt"]), result.output


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    training = {"epoch": 3, "optimizer": optimizer_state(), "sparse": X.to_sparse()}
    torch.save({**training, "state_dict": under("module._orig_mod.", STATE)}, folder / "nested.ckpt")
    torch.save({**training, "model": STATE, "ema": EMA}, folder / "two.pt")
    save_legacy(STATE, folder / "legacy.pth")
    torch.save(SCALED, folder / "scaled.pt")
    torch.save({**NARROW, "down.weight_scale": 0.3}, folder / "number.pt")
    single = under("model.diffusion_model.", NARROW) | {
        "vae.up.weight": FLAT,
        "clip.logit_scale": FLAT,
        "clip.w": X,
    }
    save_safetensors(single, folder / "single.safetensors")

    (folder / "sharded").mkdir()
    shards = {name: f"pytorch_model-0000{index}-of-00003.bin" for index, name in enumerate(STATE, 1)}
    for name, shard in shards.items():
        torch.save({name: STATE[name]}, folder / "sharded" / shard)
    (folder / "sharded/pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))
    torch.save(argparse.Namespace(), folder / "sharded/training_args.bin")

    torch.save(X, folder / "bare.pt")
    torch.save({"step": 1, "batch": {"x": X, "y": FLAT}}, folder / "dict.pt")
    np.save(folder / "x.npy", X.numpy().astype(">f4", order="F"))
    np.savez_compressed(folder / "x.npz", x=np.asfortranarray(X.numpy()), y=FLAT.numpy())
    return folder


# The model's keys, the input's keys, and the weights that the model must get.
LOADS = {
    "nested": ({"weights": "nested.ckpt"}, {"file": "bare.pt"}, STATE),
    "chosen": ({"weights": "two.pt", "weights_prefix": "ema"}, {"file": "dict.pt", "key": "batch.x"}, EMA),
    "legacy": ({"weights": "legacy.pth"}, {"file": "x.npz", "key": "x"}, STATE),
    "sharded": ({"weights": "sharded"}, {}, STATE),
    "widened": ({"weights": "single.safetensors"}, {}, NARROW),
    "float8": ({"weights": "scaled.pt", "config": {"float8": True, "scaled": True}}, {}, SCALED),
}
REJECTS = {
    "two.pt": "several prefixes ('ema.', 'model.'); choose one with `weights_prefix`",
    "scaled.pt": "1 weight that the model does not have (down.weight_scale)",
    "number.pt": "tensor 'down.weight_scale' is a Python number",
}


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory, files):
    def case(model, x):
        x = {"file": "x.npy", **x}
        return {
            "model": {**model, "python": f"{MODELS}/loaded.py:Net", "weights": str(files / model["weights"])},
            "inputs": {"x": {**x, "shape": ["batch", 3, 4], "file": str(files / x["file"])}},
            "matrix": {"dtype": "float32", "batch": 2},
        }

    cases = {name: case(model, x) for name, (model, x, _) in LOADS.items()}
    cases |= {name.replace(".", "-"): case({"weights": name}, {}) for name in REJECTS}
    return run_together(run_case, tmp_path_factory, cases, "--ranks", 1)


@pytest.mark.parametrize("name", LOADS)
def test_a_python_model_computes_with_the_values_in_the_files(run, name):
    combination = run.one(case=name)
    assert combination["status"] == "pass", combination["reason"]
    weights = {key: value.float() for key, value in LOADS[name][2].items()}
    expected = (X @ weights["up.weight"].T + weights["up.bias"]).tanh() @ weights["down.weight"].T
    with h5py.File(run.folder / combination["reference"]) as stored:
        output = np.concatenate([stored[f"samples/{sample}/taps/output"] for sample in range(2)])
    np.testing.assert_allclose(output, expected * weights.get("down.weight_scale", 1), atol=1e-5)


@pytest.mark.parametrize("name", REJECTS)
def test_a_checkpoint_is_not_loaded_on_a_guess(run, name):
    combination = run.one(case=name.replace(".", "-"))
    assert combination["status"] == "error"
    assert REJECTS[name] in combination["reason"]


def test_a_built_in_family_gets_the_same_weights_from_each_kind_of_file(run_case, tmp_path_factory, lockstep):
    from diffusers import QwenImageTransformer2DModel

    folder = tmp_path_factory.mktemp("qwen")
    case = example_case(matrix={"dtype": "float32", "layout": [{"tp": 2}]})
    model = QwenImageTransformer2DModel(**case["model"]["config"]).to(torch.float8_e4m3fn)
    torch.save({"state_dict": under("model.diffusion_model.", model.state_dict())}, folder / "narrow")
    model.float().save_pretrained(folder / "plain")
    model.save_pretrained(folder / "bin", safe_serialization=False, max_shard_size="500KB")
    assert (folder / "bin/diffusion_pytorch_model.bin.index.json").exists()

    names = ("plain", "bin", "narrow")
    cases = {name: {**case, "model": {**case["model"], "weights": str(folder / name)}} for name in names}
    run = run_together(run_case, tmp_path_factory, cases)
    assert run.code == 0, run.output
    plain, *others = (run.folder / run.one(case=name)["reference"] for name in names)
    for other in others:
        assert lockstep("diff", plain, other, "--rule", "bitwise").code == 0
