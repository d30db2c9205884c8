"""What importing the file of `parallelize` does stays out of the reference, unless the model needs it."""

import pytest
from conftest import write_case
from python_cases import first_tap, share_compared

MODEL = """
import torch

KERNELS = {}


class Net(torch.nn.Linear):
    def __init__(self, kernel):
        super().__init__(8, 8)
        self.kernel = kernel

    def forward(self, x):
        return KERNELS[self.kernel](super().forward(x))


def use_registered(model):
    assert "registered" in KERNELS


KERNELS["own"] = torch.tanh
"""
PARALLEL = """
import net
import torch
import torch.distributed as dist

net.KERNELS["own"] = torch.sigmoid
net.KERNELS["registered"] = torch.{kernel}


def parallelize(model, mesh, options):
    model.register_forward_hook(lambda module, inputs, result: dist.barrier())
"""


@pytest.fixture(scope="module")
def runs(run_case, tmp_path_factory):
    """One cache, before and after an edit of the kernel that the import registers."""
    folder = tmp_path_factory.mktemp("cases")
    (folder / "net.py").write_text(MODEL)
    for kernel in ("own", "registered", "unknown"):
        model = {
            "python": "net.py:Net",
            "config": {"kernel": kernel},
            "parallelize": "parallel.py:parallelize",
        }
        matrix = {"batch": [1, 2], "layout": [{}, {"sp": 2}]}
        case = {"model": model, "inputs": {"x": {"shape": ["batch", 8]}}, "matrix": matrix}
        write_case(folder, case, kernel)
    model["config"] = {"kernel": "registered"}
    write_case(folder, case | {"reference": {"layout": {"sp": 2}}}, "sharded")
    patches = {"checked": {"python": "net.py:use_registered", "unverifiable": True}}
    model["config"] = {"kernel": "own"}
    write_case(folder, case | {"patches": patches, "matrix": {"patch": "checked"}}, "patched")

    def run(kernel):
        (folder / "parallel.py").write_text(PARALLEL.format(kernel=kernel))
        return run_case(folder, "--cache", folder / "cache")

    return run("sin"), run("atan")


def test_an_import_that_patches_the_model_fails_only_the_layouts(runs):
    for run in runs:
        assert [share_compared(each) for each in run.select(case="own", layout={})] == [1, 1]
        assert [first_tap(each) for each in run.select(case="own", layout={"sp": 2})] == ["output"] * 2


@pytest.mark.parametrize("name", ["registered", "sharded"])
def test_a_model_that_needs_the_import_gets_it(runs, name):
    for run in runs:
        assert [share_compared(each) for each in run.select(case=name)] == [1] * 4


def test_a_patch_that_needs_the_import_gets_it(runs):
    assert first_tap(runs[0].one(case="patched")) == "output"


def test_a_model_that_fails_either_way_is_an_error(runs):
    for each in runs[0].select(case="unknown"):
        assert (each["status"], "KeyError: 'unknown'" in each["reason"]) == ("error", True)


def test_an_edit_reruns_only_the_reference_that_needs_the_import(runs):
    references = [each for each in runs[1].report["cached"] if "/reference," in each]
    assert sorted(each.partition("/")[0] for each in references) == ["own", "patched"]
