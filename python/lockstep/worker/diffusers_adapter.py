"""`parallelize: diffusers`: the library's own Ulysses, ring and tensor parallelism, on any device."""

import dataclasses
import importlib
import inspect
import sys
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from .channel import Json
from .diffusers_ring import supply_ring_operators
from .failure import UsageError
from .placements import REPLICATED, Parallelized, PlacementRule, Placements, always, shard
from .plans import modules_matching

_CONTEXT_AXES = ("ring", "ulysses")
# Substitutes apply to the whole process, so the denoisers of a pipeline share this list.
_stand_ins: list[str] = []


def is_diffusers_model(model: object) -> bool:
    utilities = sys.modules.get("diffusers.models.modeling_utils")
    return utilities is not None and isinstance(model, utilities.ModelMixin)


def default_inputs(model: Any) -> Json:
    """The context-parallel hooks need a tuple as the result, and every argument that their plan names."""
    if not is_diffusers_model(model):
        return {}
    parameters = inspect.signature(type(model).forward).parameters
    planned = (getattr(model, "_cp_plan", None) or {}).get("", {})
    optional = [name for name, each in parameters.items() if each.default is None and name in planned]
    defaults: Json = dict.fromkeys(optional)
    return defaults | {"return_dict": False} if "return_dict" in parameters else defaults


def parallelize(model: Any, mesh: DeviceMesh, layout: Json) -> Parallelized:
    if not is_diffusers_model(model):
        raise UsageError(f"'parallelize: diffusers' needs a diffusers model, not a {type(model).__name__}")
    if "sp" in layout or "tp_sequence" in layout:
        raise UsageError("diffusers has 'ulysses', 'ring' and 'tp', but neither 'sp' nor 'tp_sequence'")
    if "tp" in layout and any(axis in layout for axis in _CONTEXT_AXES):
        raise UsageError("diffusers cannot combine 'tp' with 'ulysses' or 'ring'")
    for axis, plan in (("tp", "_tp_plan"), *((axis, "_cp_plan") for axis in _CONTEXT_AXES)):
        # A release without the attribute lacks the feature, which is reported below.
        if axis in layout and getattr(model, plan, {}) is None:
            raise UsageError(f"{type(model).__name__} has no {plan}, which diffusers needs for '{axis}'")
    options = dict(layout.get("options", {}))
    if "attention_backend" in options:
        model.set_attention_backend(options.pop("attention_backend"))

    result = Parallelized(model, stand_ins=_stand_ins)
    if "tp" in layout:
        _enable(result, _tensor_config(result, mesh, options), mesh.device_type)
        _read_tensor_plan(result)
    elif any(axis in layout for axis in _CONTEXT_AXES):
        _enable(result, _context_config(result, mesh, layout, options), mesh.device_type)
        _read_context_plan(result)
        result.unreduced += _CONTEXT_AXES
    elif options:
        raise UsageError(f"the options {sorted(options)} need 'ulysses', 'ring' or 'tp'")
    return result


def _config_class(name: str, feature: str) -> Any:
    found = getattr(importlib.import_module("diffusers.models._modeling_parallel"), name, None)
    if found is None:
        raise UsageError(f"diffusers {sys.modules['diffusers'].__version__} has no {feature}")
    return found


def _tensor_config(result: Parallelized, mesh: DeviceMesh, options: Json) -> object:
    config = _config_class("TensorParallelConfig", "tensor parallelism")
    hooks: Any = importlib.import_module("diffusers.hooks.tensor_parallel")
    supported = getattr(hooks, "_SUPPORTED_TP_DEVICES", (mesh.device_type,))
    if mesh.device_type not in supported:
        hooks._SUPPORTED_TP_DEVICES = (*supported, mesh.device_type)
        result.stand_ins.append(f"{hooks.__name__}._SUPPORTED_TP_DEVICES: '{mesh.device_type}' added")
    return config(tp_degree=mesh["tp"].size(), mesh=mesh["tp"], **options)


def _context_config(result: Parallelized, mesh: DeviceMesh, layout: Json, options: Json) -> object:
    config = _config_class("ContextParallelConfig", "context parallelism")
    ring, ulysses = (layout.get(axis, 1) for axis in _CONTEXT_AXES)
    # The other axes are outside these two, and diffusers need not tell them apart.
    if (copies := mesh.size() // (ring * ulysses)) > 1:
        if "mesh" not in {field.name for field in dataclasses.fields(config)}:
            other = next(axis for axis in layout if axis not in (*_CONTEXT_AXES, "options"))
            raise UsageError(f"this release of diffusers cannot combine '{other}' with 'ulysses' or 'ring'")
        shape = (copies, ring, ulysses)
        options["mesh"] = init_device_mesh(mesh.device_type, shape, mesh_dim_names=("dp", *_CONTEXT_AXES))
    if dist.get_backend() == "gloo" and any(name.endswith("_anything") and options[name] for name in options):
        _patch_uneven_gather(result.stand_ins)
        # diffusers gathers the ranks' sizes on torch's accelerator, even for a model on the CPU.
        has_accelerator = hasattr(torch, "accelerator") and torch.accelerator.current_accelerator()
        if mesh.device_type == "cpu" and has_accelerator:
            mock.patch.object(torch.accelerator, "current_accelerator", return_value=None).start()
            result.stand_ins.append("torch.accelerator.current_accelerator: gives None")
    if ring > 1:
        supply_ring_operators(result.stand_ins, mesh.device_type)
    return config(ring_degree=ring, ulysses_degree=ulysses, **options)


def _enable(result: Parallelized, config: object, device_type: str) -> None:
    # diffusers takes its device from how torch was built, not from where the model is.
    if torch._C._get_accelerator().type != device_type:
        result.stand_ins.append(
            f"torch._C._get_accelerator: gives '{device_type}' while parallelism is enabled"
        )
    one_device = mock.Mock(return_value=1)
    with ExitStack() as patches:
        patches.enter_context(
            mock.patch.object(torch._C, "_get_accelerator", return_value=torch.device(device_type))
        )
        # Later releases divide by the number of accelerators.
        if device_type == "cpu" and hasattr(torch, "accelerator"):
            patches.enter_context(mock.patch.object(torch.accelerator, "device_count", one_device))
        result.model.enable_parallelism(config=config)
    if one_device.called:
        result.stand_ins.append("torch.accelerator.device_count: gives 1 while parallelism is enabled")


def _patch_uneven_gather(stand_ins: list[str]) -> None:
    """Lets Gloo gather tensors of different shapes, as NCCL does."""
    even = dist.all_gather
    note = "torch.distributed.all_gather: a broadcast from each rank, where their shapes differ"

    def gather(parts: list[torch.Tensor], tensor: torch.Tensor, group: Any = None, **options: Any) -> Any:
        if options or all(part.shape == tensor.shape for part in parts):
            return even(parts, tensor, group, **options)
        if note not in stand_ins:
            stand_ins.append(note)
        parts[dist.get_rank(group)].copy_(tensor)
        for part, rank in zip(parts, dist.get_process_group_ranks(group or dist.group.WORLD), strict=True):
            dist.broadcast(part, rank, group)
        return None

    mock.patch.object(dist, "all_gather", gather).start()


def _read_tensor_plan(result: Parallelized) -> None:
    for glob, style in result.model._tp_plan.items():
        kind = style if isinstance(style, str) else type(style).__name__
        for _, module in modules_matching(result.model, glob):
            if kind in ("rowwise", "PackedRowwiseParallel"):
                result.rules[module] = always(["tp"], REPLICATED)
            elif kind == "colwise":
                result.rules[module] = always(["tp"], shard(-1))
            elif kind == "PackedColwiseParallel":
                blocks = style.blocks or getattr(module, "_tp_packed_col_blocks", None)
                if blocks:
                    result.rules[module] = always(["tp"], shard(-1, blocks))


def _read_context_plan(result: Parallelized) -> None:
    for glob, entry in result.model._cp_plan.items():
        for _, module in modules_matching(result.model, glob):
            result.rules[module] = _context_rule(entry)


def _context_rule(entry: Any) -> PlacementRule:
    """A plan entry is either a dict from inputs or result positions to splits, or a list of gathers."""

    def rule(index: int, tensor: torch.Tensor) -> Placements:
        if isinstance(entry, dict):
            split = entry.get(index)
            if getattr(split, "split_output", False) and split and split.expected_dims in (None, tensor.ndim):
                return dict.fromkeys(_CONTEXT_AXES, shard(split.split_dim))
            return {}
        gathers = entry if isinstance(entry, list | tuple) else [entry]
        return dict.fromkeys(_CONTEXT_AXES, REPLICATED) if index < len(gathers) and gathers[index] else {}

    return rule
