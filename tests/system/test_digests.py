"""The worker's digests of tensors, against sums that Python works out. No rank is launched."""

import itertools
import struct

import pytest
import torch
from conftest import ROOT


@pytest.fixture
def digests(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "python")
    from lockstep.worker import digests

    return digests


@pytest.mark.parametrize("chunk", [1 << 20, 4])
def test_a_digest_has_the_exact_sums_of_the_bits(digests, monkeypatch, chunk):
    monkeypatch.setattr(digests, "_CHUNK_ELEMENTS", chunk)
    tensor = torch.linspace(-3, 2, 30, dtype=torch.float64).view(5, 2, 3).permute(1, 2, 0)
    bits = {
        index: struct.unpack("q", struct.pack("d", tensor[index].item()))[0]
        for index in itertools.product(*map(range, tensor.shape))
    }
    assert digests.digest_tensors([("w", tensor)])["w"] == {
        "dtype": "float64",
        "shape": [2, 3, 5],
        "nonzero": 30,
        "sum": sum(bits.values()) % 2**64,
        "moments": [sum(index[axis] * each for index, each in bits.items()) % 2**64 for axis in range(3)],
    }


def test_any_plain_tensor_is_digested_and_the_others_are_left_out(digests):
    masked = torch.tensor([-1.0, 2.0]) * torch.tensor([0.0, 1.0])
    dtypes = (torch.bool, torch.int8, torch.bfloat16, torch.float8_e4m3fn, torch.complex64)
    plain = {str(dtype): masked.abs().to(dtype) for dtype in dtypes}
    plain |= {"masked": masked, "scalar": torch.nn.Parameter(torch.tensor(float("nan")))}
    freed = torch.ones(4)
    freed.untyped_storage().resize_(0)
    others = [freed, torch.ones(0), torch.ones(2, device="meta"), torch.eye(2).to_sparse()]
    others.append(torch.nn.UninitializedParameter())
    found = digests.digest_tensors([*plain.items(), *(("other", each) for each in others)])
    assert {name: each["nonzero"] for name, each in found.items()} == dict.fromkeys(plain, 1)
    assert masked.signbit().tolist() == [True, False]


def test_weights_are_those_of_the_state_dict_without_wrappers(digests):
    norm = torch.nn.BatchNorm1d(2)
    norm.register_buffer("table", torch.ones(2), persistent=False)
    names = [name for name, _ in digests.weights_of({norm: "_orig_mod.norm"})]
    assert names == [f"norm.{name}" for name in norm.state_dict()]
