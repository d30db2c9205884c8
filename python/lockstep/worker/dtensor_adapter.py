"""`parallelize: dtensor`: PyTorch's tensor parallelism, from the model's own plan or the layout's."""

from functools import partial
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils._pytree import tree_map_only

from .channel import Json
from .collectives import sum_in_backward, sum_in_forward, summed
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
# The second matters only to parameters that are DTensors.
_UNSHARDED = ("replicate", "local_params")
_SUMS_GRADIENT = "replicated_with_grad_allreduce"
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

    tied = _tied_parameters(model)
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
    for names in tied:
        _tie_again(model, names)
    return result


def _tied_parameters(model: torch.nn.Module) -> list[list[str]]:
    names: dict[int, list[str]] = {}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        names.setdefault(id(parameter), []).append(name)
    return [each for each in names.values() if len(each) > 1]


def _tie_again(model: torch.nn.Module, names: list[str]) -> None:
    """Sharding a module gives it a parameter of its own. Those that are sharded otherwise stay apart."""
    first = model.get_parameter(names[0])
    for name in names[1:]:
        own = model.get_parameter(name)
        if own.shape == first.shape and getattr(own, "placements", None) == getattr(
            first, "placements", None
        ):
            parent, _, leaf = name.rpartition(".")
            setattr(model.get_submodule(parent), leaf, first)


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
        _sum_input_gradients(module, mesh)
        result.rules[module] = always(["tp"], shard(-1, (1, 1)))
    elif style in _SUMMED:
        if style == "moe_tp_experts":
            _sum_input_gradients(module, mesh)
        module.register_forward_hook(lambda _module, _inputs, part: sum_in_forward(part, mesh))
        result.rules[module] = always(["tp"], REPLICATED)
    elif style == _SUMS_GRADIENT:
        for name, _ in module.named_parameters(path):
            _split_parameter(result.model, name, style, mesh)
    elif style == "mla_kv_a_proj":
        module.register_forward_hook(partial(_sum_rotary_gradient, result.model, mesh))
    elif style == "moe_identity_expert":
        # Every rank adds this expert's whole result to the sum.
        module.register_forward_hook(lambda _module, _inputs, whole: whole / mesh.size())
    else:
        known = ", ".join((*_STYLES, "packed_colwise", *_SUMMED, _SUMS_GRADIENT))
        raise UsageError(f"'{path}' has the style {style!r}; known are {known} and replicate")


def _split_parameter(model: torch.nn.Module, path: str, style: str, mesh: DeviceMesh) -> None:
    """Keeps this rank's part as a plain tensor, because the kernels of experts take no DTensor."""
    whole = model.get_parameter(path)
    if style == _SUMS_GRADIENT:
        # Each backward's own gradient is summed, so that gradients can accumulate.
        if whole.requires_grad:
            whole.register_hook(partial(summed, mesh=mesh))
        return
    if style not in _PARAMETER_STYLES:
        known = ", ".join(_PARAMETER_STYLES)
        raise UsageError(f"the parameter '{path}' has the style {style!r}; known are {known} and replicate")
    axis, segments = _PARAMETER_STYLES[style]
    axis = max(whole.ndim + axis, 0)
    if whole.shape[axis] % (segments * mesh.size()):
        raise UsageError(f"{mesh.size()} ranks cannot split axis {axis} of '{path}', {list(whole.shape)}")
    by_rank = whole.unflatten(axis, (segments, mesh.size(), -1))
    part = by_rank.select(axis + 1, mesh.get_local_rank()).flatten(axis, axis + 1)
    parent, _, leaf = path.rpartition(".")
    own = torch.nn.Parameter(part.clone(memory_format=torch.contiguous_format), whole.requires_grad)
    setattr(model.get_submodule(parent), leaf, own)


def _sum_input_gradients(module: torch.nn.Module, mesh: DeviceMesh) -> None:
    module.register_forward_pre_hook(
        lambda _module, *given: tree_map_only(torch.Tensor, partial(sum_in_backward, mesh=mesh), given),
        with_kwargs=True,
    )


def _sum_rotary_gradient(
    model: Any, mesh: DeviceMesh, _module: object, _inputs: object, both: torch.Tensor
) -> torch.Tensor:
    """In latent attention, the rotary channels of the keys go straight to each rank's own heads."""
    if not both.requires_grad:
        return both
    width = model.config.get_text_config().qk_rope_head_dim
    return torch.cat([both[..., :-width], sum_in_backward(both[..., -width:], mesh)], dim=-1)


def _apply(module: torch.nn.Module, mesh: DeviceMesh, by_columns: bool, whole: bool) -> None:
    frozen = [name for name, each in module.named_parameters() if not each.requires_grad]
    if by_columns:
        parallelize_module(module, mesh, ColwiseParallel(output_layouts=Replicate() if whole else None))
    else:
        whole = whole or isinstance(module, torch.nn.Embedding)
        parallelize_module(module, mesh, RowwiseParallel(input_layouts=Replicate() if whole else None))
    # Some releases of torch make every sharded parameter trainable.
    for name in frozen:
        module.get_parameter(name).requires_grad_(False)


def _is_transposed_linear(module: Any) -> bool:
    """GPT-2's linears keep their weight as [in, out], with the widths in `nx` and `nf`."""
    widths = (getattr(module, "nx", None), getattr(module, "nf", None))
    return hasattr(module, "weight") and tuple(module.weight.shape) == widths


def _as_linear(model: torch.nn.Module, path: str, module: Any) -> torch.nn.Linear:
    linear = torch.nn.Linear(module.nx, module.nf, device="meta")
    linear.weight = torch.nn.Parameter(module.weight.T.contiguous(), module.weight.requires_grad)
    linear.bias = module.bias
    parent, _, leaf = path.rpartition(".")
    setattr(model.get_submodule(parent), leaf, linear)
    return linear
