"""What importing the file of `parallelize` does stays out of the reference, unless the model needs it."""

import pytest
from benchmark_cases import FEW_ROUNDS, measure
from conftest import write_case
from python_cases import first_tap, share_compared

MODEL = """
from pathlib import Path

import torch

KERNELS = {"own": torch.tanh}


class Net(torch.nn.Linear):
    def __init__(self, kernel, wide_kernel=None):
        super().__init__(8, 8)
        self.kernel, self.wide_kernel = kernel, wide_kernel

    def forward(self, x):
        kernel = x.dtype == torch.float64 and self.wide_kernel or self.kernel
        return KERNELS[kernel](super().forward(x))


def use(model, kernel):
    model.kernel = kernel


def fail_once(model):
    marker = Path(__file__).with_name("failed")
    if not marker.exists():
        marker.touch()
        raise RuntimeError("a race")
"""
PARALLEL = """
import net
import torch
import torch.distributed as dist

net.KERNELS["own"] = lambda x: 1.0005 * x.tanh()
net.KERNELS["registered"] = lambda x: {factor} * x.tanh()
net.KERNELS["close"] = net.KERNELS["own"]


def parallelize(model, mesh, options):
    model.register_forward_hook(lambda module, inputs, result: dist.barrier())
"""
PATCHES = {
    name: {"python": "net.py:use", "options": {"kernel": name}} for name in ("registered", "close")
} | {"flaky": {"python": "net.py:fail_once"}}


def write(folder, name, config, parallel="parallel.py", **keys):
    model = {"python": "net.py:Net", "config": config, "parallelize": f"{parallel}:parallelize"}
    matrix = {"batch": [1, 2], "layout": [{}, {"sp": 2}]}
    case = {"model": model, "inputs": {"x": {"shape": ["batch", 8]}}, "patches": PATCHES, "matrix": matrix}
    return write_case(folder, case | keys, name)


@pytest.fixture(scope="module")
def runs(run_case, tmp_path_factory):
    """One cache, before and after an edit of the kernel that the import registers."""
    folder = tmp_path_factory.mktemp("cases")
    (folder / "net.py").write_text(MODEL)
    (folder / "broken.py").write_text("import not_installed")
    for kernel in ("own", "registered"):
        write(folder, kernel, {"kernel": kernel})
    write(folder, "sharded", {"kernel": "registered"}, reference={"layout": {"sp": 2}})
    write(folder, "oracle", {"kernel": "own", "wide_kernel": "close"})
    write(folder, "patched", {"kernel": "own"}, matrix={"patch": ["registered", "flaky"]})
    write(folder, "unknown", {"kernel": "unknown"}, "broken.py", matrix={"batch": 2})

    def run(factor):
        (folder / "parallel.py").write_text(PARALLEL.format(factor=factor))
        return run_case(folder, "--cache", folder / "cache")

    return run(1), run(2.5)


@pytest.mark.parametrize("name", ["own", "oracle"])
def test_an_import_that_patches_the_model_fails_only_the_layouts(runs, name):
    for run in runs:
        assert [share_compared(each) for each in run.select(case=name, layout={})] == [1, 1]
        assert [first_tap(each) for each in run.select(case=name, layout={"sp": 2})] == ["output"] * 2


@pytest.mark.parametrize("name", ["registered", "sharded"])
def test_a_model_that_needs_the_import_gets_it(runs, name):
    for run in runs:
        assert [share_compared(each) for each in run.select(case=name)] == [1] * 4


def test_a_pass_says_if_its_reference_needed_the_import(runs):
    for name, expected in {"own": False, "registered": True}.items():
        left_out = runs[0].one(case=name, batch=2, layout={})["basis"]["left_out"]
        assert any("parallelize" in each for each in left_out) == expected


def test_a_patch_that_needs_the_import_gets_it(runs):
    statuses = [run.one(case="patched", patch="registered")["status"] for run in runs]
    assert statuses == ["pass", "diverged"]


def test_an_error_that_does_not_repeat_stays_an_error(runs):
    flaky = runs[0].one(case="patched", patch="flaky")
    assert (flaky["status"], "a race" in flaky["reason"]) == ("error", True)


def test_a_model_that_fails_either_way_shows_both_errors(runs):
    reason = runs[0].one(case="unknown")["reason"]
    assert "KeyError: 'unknown'" in reason
    assert "No module named 'not_installed'" in reason


def test_an_edit_reruns_only_the_references_that_import_the_file(runs):
    references = [each for each in runs[1].report["cached"] if "/reference," in each]
    assert sorted(each.partition("/")[0] for each in references) == ["oracle", "own", "patched"]


@pytest.mark.parametrize(
    ("kernel", "patch", "status"),
    [("own", "registered", "pass"), ("own", "close", "fail"), ("close", "registered", "fail")],
)
def test_the_gate_keeps_the_import_out_of_a_baseline_that_runs_without(
    lockstep, tmp_path, kernel, patch, status
):
    (tmp_path / "net.py").write_text(MODEL)
    (tmp_path / "parallel.py").write_text(PARALLEL.format(factor=1))
    case = write(tmp_path, "case", {"kernel": kernel}, matrix={"batch": 2})
    _, result = measure(lockstep, "gate", case, "--patch", patch, *FEW_ROUNDS)
    assert result["status"] == status, result["reasons"]
