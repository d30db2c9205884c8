"""A large model maps its weights, skips initialising them, and is widened a weight at a time."""

import copy

import h5py
import numpy as np
import pytest
import torch
from conftest import ROOT
from python_cases import MODELS, first_tap, share_compared
from torch import nn


@pytest.fixture
def deferred(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "python")
    from lockstep.worker import deferred_init

    monkeypatch.setattr(deferred_init, "LARGE_MODEL_BYTES", 0)
    return deferred_init.DeferredInit()


@pytest.fixture
def on_use(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "python")
    from lockstep.worker.wide_weights import WidenOnUse

    return WidenOnUse(torch.float64)


def test_a_replaced_weight_is_never_written_and_later_draws_are_unchanged(deferred):
    def build():
        torch.manual_seed(0)
        # glibc maps a block of this size anew, so it starts as zeros.
        embedding = nn.Embedding(4096, 4096, padding_idx=0)
        kept = torch.empty(512, 512).normal_()
        drawn = torch.randn(4)
        torch.manual_seed(1)
        return embedding, kept, drawn

    expected = build()[1:]
    # The second session knows the generator's states already.
    for mode in (deferred, type(deferred)()):
        with mode:
            embedding, *found = build()
        assert not embedding.weight.any()
        embedding.weight.data = torch.ones(1)
        mode.finish()
        assert all(map(torch.equal, found, expected))


@pytest.mark.parametrize(
    "read", [torch.clone, lambda each: torch.from_numpy(each.numpy().copy()), lambda each: each]
)
def test_a_constructor_that_reads_or_keeps_a_weight_gets_its_initial_values(deferred, read):
    def build():
        torch.manual_seed(0)
        linear = nn.Linear(512, 512, bias=False)
        linear.weight.data.mul_(3)
        linear.weight.data[0].fill_(7)
        return linear, read(linear.weight.data)

    with deferred:
        linear, derived = build()
    linear.weight.data = torch.ones(512, 512)
    deferred.finish()
    assert torch.equal(derived, build()[1])


# Python does not see the operators of a scripted function.
scripted = torch.jit.CompilationUnit("def product(x, a, b):\n    return x @ a @ b\n").product


class Unusual(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(8, 8, bias=False) for _ in range(6))

    def forward(self, x):
        view = self.layers[0].weight.T
        self.layers[1].weight.data.mul_(2)
        self.layers[2].weight.add_(1)
        x = x.to(next(self.parameters()).dtype)
        for layer in self.layers:
            x = layer(x)
        assert self.layers[3].weight.is_contiguous()
        x = scripted(x, self.layers[4].weight, self.layers[5].weight)
        return x @ view @ torch.stack([layer.weight for layer in self.layers]).sum(0) @ self.layers[4].weight


@torch.no_grad()
def test_widening_on_use_gives_the_bits_of_a_model_that_is_wide_throughout(on_use):
    model, x = Unusual(), torch.randn(3, 8)
    wide = copy.deepcopy(model).double()
    for weight in model.parameters():
        on_use.add(weight)
    on_use.hook(model)
    for _ in range(2):
        with on_use:
            result = model(x)
        assert torch.equal(result, wide(x))
    model.layers[0](result)
    assert list(model.parameters())[5].untyped_storage().nbytes() == 8


def test_a_change_to_a_mapped_weight_stays_in_its_own_combination(run_case):
    patches = [
        "overwrite_weight",
        "free_and_restore_weight",
        "grow_and_restore_weight",
        "slightly_wrong_weight",
    ]
    run = run_case(
        {
            "model": {"python": f"{MODELS}/large.py:Heavy"},
            "inputs": {"x": {"shape": ["batch", 2, 2048]}},
            "samples": 1,
            "patches": {
                name: {"python": f"{MODELS}/large.py:{name}", "unverifiable": True} for name in patches
            },
            "matrix": {"patch": [*patches, "none"]},
        }
    )
    assert first_tap(run.one(patch="overwrite_weight")) == "layers.5"
    assert share_compared(run.one(patch="none")) == 1
    assert share_compared(run.one(patch="grow_and_restore_weight")) == 1
    assert run.one(patch="slightly_wrong_weight")["first_divergence"]["kind"] == "logic"
    restored = run.one(patch="free_and_restore_weight")
    assert share_compared(restored) == 1
    assert restored["basis"]["noise"]["jitter"] == 0
    reference, oracle = (
        h5py.File(run.folder / restored[key])["samples/0/taps/output"][()] for key in ("reference", "oracle")
    )
    assert oracle.dtype == np.float64
    assert 0 < np.linalg.norm(reference - oracle) < 1e-5 * np.linalg.norm(oracle)
