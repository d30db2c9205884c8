"""`parallelize: dtensor`: PyTorch's tensor parallelism, from the model's own plan or the layout's."""

from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from .channel import Json
from .failure import UsageError
from .placements import REPLICATED, Parallelized, always, shard
from .plans import modules_matching, parameters_matching

try:
    from torch.distributed.tensor import Replicate
except ImportError:  # torch 2.4
    from torch.distributed._tensor.placement_types import Replicate

# By style: (splits columns, has an unsharded input and output). The longer names come from various releases
# of transformers.
_STYLES = {
    "colwise": (True, False),
    "rowwise": (False, False),
    **dict.fromkeys(("colwise_gather_output", "colwise_rep"), (True, True)),
    **dict.fromkeys(("rowwise_split_input", "rowwise_rep", "embedding_rowwise"), (False, True)),
}
# All but the first matter only to gradients, or to parameters that are DTensors.
_UNSHARDED = ("replicate", "replicated_with_grad_allreduce", "mla_kv_a_proj", "local_params")
_SUMMED = ("moe_tp_experts", "all_reduce")
# By style, for a bare parameter such as the stacked weights of experts: (axis, segments split alike).
_PARAMETER_STYLES = {
    "colwise": (-2, 1),
    "rowwise": (-1, 1),
    "packed_colwise": (-2, 2),
    "packed_rowwise": (-1, 2),
}


def parallelize(model: torch.nn.Module, mesh: DeviceMesh, layout: Json) -> Parallelized:
    options = dict(layout.get("options", {}))
    given = options.pop("plan", None)
    if unknown := sorted({*layout, *options} - {"dp", "tp", "options"}):
        raise UsageError(f"'parallelize: dtensor' takes 'tp' and 'options.plan', but not '{unknown[0]}'")
    result = Parallelized(model)
    if "tp" not in layout:
        return result
    plan = given or getattr(model, "tp_plan", None) or getattr(model, "_tp_plan", None)
    if not isinstance(plan, dict):
        raise UsageError(
            f"{type(model).__name__} has no plan of its own; give a mapping as the layout's 'options.plan'"
        )

    for glob, style in plan.items():
        modules, parameters = modules_matching(model, glob), parameters_matching(model, glob)
        if given and not modules and not parameters:
            raise UsageError(f"'{glob}' in 'options.plan' matches no module or parameter")
        if style in _UNSHARDED:
            continue
        for path in parameters:
            _split_parameter(model, path, style, mesh["tp"])
        for path, module in modules:
            _split_module(result, path, module, style, mesh["tp"])
    return result


def _split_module(
    result: Parallelized, path: str, module: torch.nn.Module, style: str, mesh: DeviceMesh
) -> None:
    if style in _STYLES:
        by_columns, whole = _STYLES[style]
        if _is_transposed_linear(module):
            module = _as_linear(result.model, path, module)
            result.stand_ins.append(f"{path}: a torch.nn.Linear with the transposed weight")
        _apply(module, mesh, by_columns, whole)
        result.rules[module] = always(["tp"], shard(-1) if by_columns and not whole else REPLICATED)
    elif style == "packed_colwise":
        for name, _ in list(module.named_parameters(path, recurse=False)):
            _split_parameter(result.model, name, style, mesh)
        result.rules[module] = always(["tp"], shard(-1, (1, 1)))
    elif style in _SUMMED:
        module.register_forward_hook(lambda _module, _inputs, part: _summed(part, mesh))
        result.rules[module] = always(["tp"], REPLICATED)
    elif style == "moe_identity_expert":
        # Every rank adds this expert's whole result to the sum.
        module.register_forward_hook(lambda _module, _inputs, whole: whole / mesh.size())
    else:
        known = ", ".join((*_STYLES, "packed_colwise", *_SUMMED))
        raise UsageError(f"'{path}' has the style {style!r}; known are {known} and replicate")


def _split_parameter(model: torch.nn.Module, path: str, style: str, mesh: DeviceMesh) -> None:
    """Keeps this rank's part as a plain tensor, because the kernels of experts take no DTensor."""
    if style not in _PARAMETER_STYLES:
        known = ", ".join(_PARAMETER_STYLES)
        raise UsageError(f"the parameter '{path}' has the style {style!r}; known are {known} and replicate")
    whole = model.get_parameter(path)
    axis, segments = _PARAMETER_STYLES[style]
    axis = max(whole.ndim + axis, 0)
    if whole.shape[axis] % (segments * mesh.size()):
        raise UsageError(f"{mesh.size()} ranks cannot split axis {axis} of '{path}', {list(whole.shape)}")
    by_rank = whole.unflatten(axis, (segments, mesh.size(), -1))
    part = by_rank.select(axis + 1, mesh.get_local_rank()).flatten(axis, axis + 1)
    parent, _, leaf = path.rpartition(".")
    own = torch.nn.Parameter(part.clone(memory_format=torch.contiguous_format), whole.requires_grad)
    setattr(model.get_submodule(parent), leaf, own)


def _summed(part: torch.Tensor, mesh: DeviceMesh) -> torch.Tensor:
    total = part.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, group=mesh.get_group())
    return total


def _apply(module: torch.nn.Module, mesh: DeviceMesh, by_columns: bool, whole: bool) -> None:
    if by_columns:
        parallelize_module(module, mesh, ColwiseParallel(output_layouts=Replicate() if whole else None))
    else:
        whole = whole or isinstance(module, torch.nn.Embedding)
        parallelize_module(module, mesh, RowwiseParallel(input_layouts=Replicate() if whole else None))


def _is_transposed_linear(module: Any) -> bool:
    """GPT-2's linears keep their weight as [in, out], with the widths in `nx` and `nf`."""
    widths = (getattr(module, "nx", None), getattr(module, "nf", None))
    return hasattr(module, "weight") and tuple(module.weight.shape) == widths


def _as_linear(model: torch.nn.Module, path: str, module: Any) -> torch.nn.Linear:
    linear = torch.nn.Linear(module.nx, module.nf, device="meta")
    linear.weight = torch.nn.Parameter(module.weight.T.contiguous())
    linear.bias = module.bias
    parent, _, leaf = path.rpartition(".")
    setattr(model.get_submodule(parent), leaf, linear)
    return linear
