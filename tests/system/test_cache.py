"""`--cache` reuses a reference and its oracle, unless anything that they depend on has changed."""

from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from conftest import ROOT, example_case, write_case
from python_cases import first_tap
from safetensors.numpy import save_file

MODEL = """
import os
from pathlib import Path

import torch
from {name}_helper import SHIFT


class Net(torch.nn.Linear):
    def forward(self, x):
        scale = float(Path(__file__).with_suffix(".txt").read_text())
        scale *= float(os.environ.get("{name}_SCALE", 1))
        return super().forward(x) * scale + SHIFT + Path(__file__).with_suffix(".flag").exists()
"""
PARALLEL = """
import torch.distributed as dist


def parallelize(model, mesh, options):
    model.register_forward_hook(lambda module, inputs, result: dist.barrier() or result * {factor})
"""
EXTRA = """
from pathlib import Path

import h5py
import torch
from safetensors.torch import load_file


def scale(model, factor):
    model.weight.mul_(factor)


def call(model, inputs):
    return model(**inputs) * load_file(Path(__file__).with_name("scale.safetensors"))["scale"]


def inputs(samples, seed, dtype, device):
    return {"x": torch.from_numpy(h5py.File(Path(__file__).with_name("x.hdf5"))["x"][()])[samples]}
"""
ROLES = {"reference", "oracle", "jitter"}


def write_python_case(folder, name, **keys):
    (folder / f"{name}.py").write_text(MODEL.format(name=name))
    (folder / f"{name}_helper.py").write_text("SHIFT = 0\n")
    (folder / f"{name}.txt").write_text("1")
    model = {"python": f"{name}.py:Net", "config": {"in_features": 8, "out_features": 8}}
    case = {"model": model, "inputs": {"x": {"shape": ["batch", 8]}}, "matrix": {"batch": 2}}
    write_case(folder, case | keys | {"model": model | keys.get("model", {})}, name)


def write_variations(folder, factor):
    """Cases whose reference depends on `factor` through a patch that it uses, or a file that C code reads."""
    patches = {
        "inner": {"python": "extra.py:scale", "options": {"factor": factor}},
        "outer": {"use": ["inner"]},
    }
    keys = {"patches": patches, "reference": {"patch": "outer"}, "matrix": {"batch": 2, "patch": "outer"}}
    write_python_case(folder, "used", **keys)
    write_python_case(folder, "native", inputs="extra.py:inputs", samples=2)
    write_python_case(folder, "mapped", model={"call": "extra.py:call"})
    save_file({"scale": np.float32([factor])}, folder / "scale.safetensors")
    with h5py.File(folder / "x.hdf5", "w") as file:
        file["x"] = factor * np.arange(16, dtype=np.float32).reshape(2, 8)


def cached(run, name):
    return {
        each.partition("/")[2].partition(",")[0]
        for each in run.report["cached"]
        if each.startswith(f"{name}/")
    }


def test_an_edit_reruns_just_what_depends_on_it(run_case, tmp_path):
    folder, cache = tmp_path / "cases", tmp_path / "cache"
    folder.mkdir()
    (folder / "parallel.py").write_text(PARALLEL.format(factor=1))
    parallel = {"model": {"parallelize": "parallel.py:parallelize"}, "matrix": {"layout": [{"sp": 2}]}}
    write_python_case(folder, "variant", **parallel)
    for name in ("imported", "data", "flag"):
        write_python_case(folder, name)
    write_python_case(folder, "own", model={"weights": "own"})
    (folder / "extra.py").write_text(EXTRA)
    write_variations(folder, 2)
    first = run_case(folder, "--cache", cache)
    assert (first.code, first.report["cached"]) == (0, [])

    (folder / "parallel.py").write_text(PARALLEL.format(factor=2))
    (folder / "imported_helper.py").write_text("SHIFT = 0.5\n")
    (folder / "data.txt").write_text("2")
    (folder / "flag.flag").touch()
    write_variations(folder, 3)
    second = run_case(folder, "--cache", cache, "--set", "store=failures")
    assert cached(second, "variant") == ROLES
    assert first_tap(second.one(case="variant")) == "output"
    assert "From the cache: " in second.stdout
    assert cached(second, "own") == {"oracle", "jitter"}
    for name in ("imported", "data", "flag", "used", "native", "mapped"):
        assert (cached(second, name), second.one(case=name)["status"]) == (set(), "pass")

    third = run_case(folder / "data.yaml", "--cache", cache, env={"data_SCALE": "3"})
    assert (third.code, third.report["cached"]) == (0, [])


def test_a_script_reruns_its_reference_and_reuses_its_oracle(run_case, tmp_path):
    case, flags = (
        ROOT / "examples/own-script/case.yaml",
        ("--cache", tmp_path, "--set", "check.float32_twin=false"),
    )
    first, second = (run_case(case, *flags, "--only", "*batch=1,sp=2") for _ in range(2))
    assert list(first.statuses.values()) == list(second.statuses.values()) == ["pass"]
    assert cached(second, "case") == {"oracle", "jitter"}
    assert len(list(tmp_path.iterdir())) == 2


@pytest.fixture
def built_in(run_case, tmp_path):
    """Returns a function that runs a small case on a cache that it has filled."""
    file = write_case(tmp_path, example_case(matrix={"batch": 2}))

    def run(*flags):
        result = run_case(file, "--cache", tmp_path / "cache", *flags)
        assert result.code == 0, result.output
        return result

    run.first = run()
    return run


def test_a_cached_reference_gives_the_same_metrics(built_in, tmp_path):
    again = built_in("--scratch", tmp_path / "scratch", "--set", "matrix.layout=[{}, {tp: 2}]")
    name = built_in.first.one()["case"]
    assert cached(again, name) == ROLES
    assert again.one(layout={})["noise_ratio"] == built_in.first.one()["noise_ratio"]
    assert built_in("--set", "numerics.attention=math").report["cached"] == []


def test_runs_that_fill_and_evict_one_cache_at_once_get_the_same_metrics(run_case, tmp_path):
    file = write_case(tmp_path, example_case(matrix={"seed": [0, 1, 2, 3], "batch": 2}))

    def ratios(*flags):
        run = run_case(file, "--ranks", 1, *flags)
        assert run.code == 0, run.output
        return [each["noise_ratio"] for each in run.combinations]

    def size(cache):
        return sum(each.stat().st_size for each in cache.glob("*/*"))

    expected = ratios("--cache", tmp_path / "alone")
    limit = size(tmp_path / "alone") * 3 // 4
    flags = ("--cache", tmp_path / "shared", "--cache-size", f"{limit // 1000}kB")
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: ratios(*flags), range(6))) == [expected] * 6
    assert 0 < size(tmp_path / "shared") <= limit


def test_a_run_with_a_baseline_recomputes_the_reference_and_reuses_the_oracle(built_in):
    name = built_in.first.one()["case"]
    assert cached(built_in("--baseline", built_in.first.folder), name) == {"oracle", "jitter"}


def test_a_damaged_entry_is_computed_again_and_replaced(built_in, tmp_path):
    for file in (tmp_path / "cache").glob("*/activations.h5"):
        damaged = bytearray(file.read_bytes())
        damaged[len(damaged) // 2] ^= 1
        file.write_bytes(damaged)
    name = built_in.first.one()["case"]
    assert cached(built_in(), name) == {"jitter"}
    assert cached(built_in(), name) == ROLES


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--cache-size", "1GB"], "--cache-size needs --cache"),
        (["--cache", "/dev/null/cache"], "cannot make the folder of --cache"),
        (["--cache", "unused", "--cache-size", "much"], "--cache-size takes a size"),
    ],
)
def test_bad_flags_are_refused(run_case, flags, message):
    run = run_case(example_case(), *flags)
    assert (run.code, run.folder.exists()) == (2, False)
    assert message in run.stderr
