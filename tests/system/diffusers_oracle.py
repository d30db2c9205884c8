"""Compares a built-in family with its class in diffusers, module by module, using only stored files."""

import dataclasses
import json
from collections import Counter
from collections.abc import Mapping

import h5py
import numpy as np
import torch

# Relative to a tap's L2 norm: a few tens of roundings in float32, and a few in half precision.
RELATIVE_ERROR = {torch.float32: 5e-6, torch.bfloat16: 2e-2, torch.float16: 3e-3}


def save_checkpoint(model_class, config, folder, **options):
    """Writes a model with `save_pretrained`. No weight keeps a default value that could hide a bug."""
    torch.manual_seed(0)
    model = model_class(**config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                weight.normal_(0, weight[0].numel() ** -0.5)
            else:
                weight.normal_(0 if name.endswith("bias") else 1, 0.3)
    model.save_pretrained(folder, **options)
    return folder


def read_tensor(dataset):
    """h5py reads bfloat16 as float32, so the dtype comes from the stored type."""
    stored = dataset.id.get_type()
    tensor = torch.from_numpy(np.asarray(dataset[()]))
    is_bfloat16 = tensor.dtype == torch.float32 and stored.get_size() == 2
    return tensor.bfloat16() if is_bfloat16 else tensor


def read_arguments(group):
    """The forward's keyword arguments, from /samples/<i>/inputs."""
    flat = json.loads(group.attrs["plain"]) | {name: read_tensor(each) for name, each in group.items()}
    arguments = {}
    for name, value in sorted(flat.items()):
        *outer, last = name.split(".")
        target = arguments
        for key in outer:
            target = target.setdefault(key, {})
        if "[" in last:
            target.setdefault(last.partition("[")[0], []).append(value)
        else:
            target[last] = value
    return arguments


def tensors_in(result):
    if isinstance(result, torch.Tensor):
        return [result.detach().clone()]
    if isinstance(result, Mapping):
        result = list(result.values())
    elif dataclasses.is_dataclass(result):
        result = [getattr(result, field.name) for field in dataclasses.fields(result)]
    return (
        [tensor for each in result for tensor in tensors_in(each)] if isinstance(result, list | tuple) else []
    )


def taps_of(model, arguments):
    """Returns every module's result in one forward, by tap name, in the order in which they return."""
    taps, calls = {}, Counter()

    def record(name, result):
        calls[name] += 1
        call = name if calls[name] == 1 else f"{name}#{calls[name]}"
        tensors = tensors_in(result)
        for index, tensor in enumerate(tensors):
            taps[call if len(tensors) == 1 else f"{call}[{index}]"] = tensor

    hooks = [
        module.register_forward_hook(
            lambda _module, _inputs, result, name=name: record(name or "output", result)
        )
        for name, module in model.named_modules()
    ]
    with torch.no_grad():
        model(**arguments)
    for hook in hooks:
        hook.remove()
    return taps


def relative_error(ours, theirs):
    wide = torch.complex128 if theirs.is_complex() else torch.float64
    difference = (ours.to(wide) - theirs.to(wide)).norm()
    return 0.0 if difference == 0 else float(difference / theirs.to(wide).norm())


def assert_matches_diffusers(file, model, dtype=torch.float32):
    """Runs `model` on each sample stored in `file`, and asserts that both have the same taps and values."""
    with h5py.File(file) as stored:
        assert len(stored["samples"]) > 0
        for index, sample in stored["samples"].items():
            theirs = taps_of(model, read_arguments(sample["inputs"]))
            assert [name.decode() for name in stored.attrs["tap_order"]] == list(theirs)
            assert set(sample["taps"]) == set(theirs)
            for name, expected in theirs.items():
                ours = read_tensor(sample["taps"][name])
                where = f"{name}, sample {index} of {file}"
                assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype), where
                assert relative_error(ours, expected) <= RELATIVE_ERROR[dtype], where
