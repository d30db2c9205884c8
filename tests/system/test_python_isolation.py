"""Python models need no LibTorch in the rank, and the worker's package stays out of the user's way."""

import subprocess
import sys

import pytest
import torch
from benchmark_cases import measure
from conftest import ROOT, Run, environment, example_case, write_case
from python_cases import MODELS, run_together, share_compared

INPUTS = {"x": {"shape": ["batch", 5, 8]}}
NO_LIBTORCH = {
    "model": {"python": f"{MODELS}/no_libtorch.py:Net", "config": {"in_features": 8, "out_features": 8}},
    "inputs": INPUTS,
    "matrix": {"batch": 2},
}
USER_MODELS = """
import importlib.util

import serve
import torch

assert serve.IS_THE_USERS
assert importlib.util.find_spec("worker") is None


class Net(torch.nn.Module):
    def forward(self, x):
        return x.tanh()


class Broken(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 3)

    def forward(self, x):
        return self.linear(x)
"""


@pytest.fixture(scope="module")
def python_only(run_case):
    return run_case(NO_LIBTORCH)


def test_a_rank_that_runs_only_python_models_loads_no_libtorch(python_only):
    assert share_compared(python_only.one()) == 1


def test_the_cpu_capability_is_the_one_that_pytorch_reports(python_only):
    assert python_only.report["environment"]["cpu_capability"] == torch.backends.cpu.get_cpu_capability()


def test_a_python_profile_measures_its_peak_without_libtorch(lockstep, tmp_path):
    # The patched model's forwards run after the baseline's peak has been measured.
    flags = ["--warmup", 0, "--rounds", 1, "--patch", "math_attention"]
    code, result = measure(lockstep, "profile", write_case(tmp_path, NO_LIBTORCH), *flags)
    assert code == 0
    for side in result["sides"]:
        assert side["summary"]["peak_source"] == "measured"
        assert side["summary"]["peak_tflops"] > 0


def test_one_sweep_runs_python_and_built_in_models(run_case, tmp_path_factory):
    python = NO_LIBTORCH | {"model": {"python": f"{MODELS}/toys.py:Mlp"}}
    cases = {"a-python": python, "b-built-in": example_case(matrix={"batch": 2}), "c-python": python}
    run = run_together(run_case, tmp_path_factory, cases, "--ranks", 1)
    assert run.code == 0, run.output
    assert [share_compared(run.one(case=name)) for name in cases] == [1, 1, 1]


@pytest.fixture(scope="module")
def same_names(lockstep, tmp_path_factory):
    """A run whose working folder and PYTHONPATH have the user's own `lockstep.worker` and `serve`."""
    folder = tmp_path_factory.mktemp("same-names")
    (folder / "lockstep/worker").mkdir(parents=True)
    (folder / "lockstep/__init__.py").touch()
    (folder / "lockstep/worker/__init__.py").touch()
    (folder / "lockstep/worker/nets.py").write_text(USER_MODELS)
    (folder / "serve.py").write_text("IS_THE_USERS = True\n")
    files = [
        write_case(folder, NO_LIBTORCH | {"model": {"python": f"lockstep.worker.nets:{name}"}}, name.lower())
        for name in ("Net", "Broken")
    ]
    flags = ["--ranks", 1, "--out", folder / "run"]
    result = lockstep("run", *files, *flags, cwd=folder, env={"PYTHONPATH": str(folder)})
    return Run(result.code, result.stdout, result.stderr, folder, folder / "run")


def test_the_worker_and_a_users_package_of_the_same_name_do_not_shadow_each_other(same_names):
    assert share_compared(same_names.one(case="net")) == 1


def test_a_reason_shows_the_users_frames_and_not_the_workers(same_names):
    _, *frames = same_names.one(case="broken")["reason"].split(" | ")
    assert [frame.partition(":")[0] for frame in frames] == ["nets.py"]


def test_importing_the_package_does_not_import_torch():
    code = "import sys, lockstep.tap_key, lockstep.worker.fork_server; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT / "python", env=environment(), check=True)
