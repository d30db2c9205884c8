"""`parallelize: dtensor`: PyTorch's tensor parallelism, from the model's own plan or the layout's."""

from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from .channel import Json
from .failure import UsageError
from .placements import REPLICATED, Parallelized, always, shard
from .plans import modules_matching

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
_UNSHARDED = ("replicate", "replicated_with_grad_allreduce")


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
        modules = modules_matching(model, glob)
        if given and not modules:
            raise UsageError(f"'{glob}' in 'options.plan' matches no module")
        if style in _UNSHARDED:
            continue
        for path, module in modules:
            if style not in _STYLES:
                raise UsageError(
                    f"'{path}' has the style {style!r}; known are {', '.join(_STYLES)} and replicate"
                )
            by_columns, whole = _STYLES[style]
            if _is_transposed_linear(module):
                module = _as_linear(model, path, module)
                result.stand_ins.append(f"{path}: a torch.nn.Linear with the transposed weight")
            _apply(module, mesh["tp"], by_columns, whole)
            result.rules[module] = always(["tp"], shard(-1) if by_columns and not whole else REPLICATED)
    return result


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
