"""Finds a layout of two ranks that the model's own parallel plan and its real inputs allow."""

import contextlib
import inspect
import sys
from functools import partial
from typing import Any

import torch

from ..worker.channel import Json
from ..worker.diffusers_adapter import is_diffusers_model
from ..worker.plans import modules_matching
from ..worker.tensors import tensors_in
from .trials import Trials


def two_ranks(model: Any, trials: Trials) -> tuple[Json, Json]:
    """Returns the layout, which is empty if there is none, and the keys of `model` that it needs."""
    heads = [
        count
        for module in model.modules()
        for owner in (module, getattr(module, "config", None))
        for name in ("heads", "num_heads", "num_attention_heads", "num_key_value_heads")
        if isinstance(count := getattr(owner, name, None), int)
    ]
    if is_diffusers_model(model):
        return _context_layout(model, trials, heads) if getattr(model, "_cp_plan", None) else {}, {}
    plan = getattr(model, "tp_plan", None)
    if not isinstance(plan, dict) or not plan or not _are_even(heads + _sharded_channels(model, plan)):
        return {}, {}
    return {"tp": 2}, {
        "parallelize": "transformers" if hasattr(model, "maybe_distribute_model") else "dtensor"
    }


def _are_even(sizes: list[int]) -> bool:
    return all(size % 2 == 0 for size in sizes)


def _sharded_channels(model: Any, plan: Json) -> list[int]:
    return [
        module.out_features if "colwise" in str(style) else module.in_features
        for glob, style in plan.items()
        for _, module in modules_matching(model, glob)
        if isinstance(module, torch.nn.Linear)
    ]


def _context_layout(model: Any, trials: Trials, heads: list[int]) -> Json:
    if _are_even(heads + _split_sizes(model, trials)):
        return {"ulysses": 2}
    config = sys.modules["diffusers.models._modeling_parallel"].ContextParallelConfig
    takes_any = hasattr(config, "ulysses_anything") and min(heads, default=2) > 1
    return {"ulysses": 2, "options": {"ulysses_anything": True}} if takes_any else {}


def _split_sizes(model: Any, trials: Trials) -> list[int]:
    """Returns the length of each axis that diffusers' plan would split."""
    sizes: list[int] = []

    def note(entry: Json, module: Any, args: tuple[Any, ...], kwargs: Json, result: object) -> None:
        values: dict[object, object] = dict(enumerate(tensors_in(result)))
        values.update(inspect.signature(module.forward).bind(*args, **kwargs).arguments.items())
        for key, splits in entry.items():
            each_split = splits if isinstance(splits, list | tuple) else [splits]
            for split, tensor in zip(each_split, tensors_in(values.get(key)), strict=False):
                if split.expected_dims in (None, tensor.ndim):
                    sizes.append(tensor.shape[split.split_dim])

    with contextlib.ExitStack() as hooks:
        for glob, entry in model._cp_plan.items():
            for _, module in modules_matching(model, glob) if isinstance(entry, dict) else ():
                hooks.enter_context(module.register_forward_hook(partial(note, entry), with_kwargs=True))
        trials.call()
    return sizes
