"""`parallelize: fsdp`: PyTorch's `fully_shard` on each block, and on the model for the remaining weights."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import torch
from torch.distributed.device_mesh import DeviceMesh

from .channel import Json
from .collectives import summed
from .failure import UsageError
from .placements import Parallelized
from .plans import modules_matching

try:
    from torch.distributed.fsdp import fully_shard
except ImportError:  # Before torch 2.6.
    from torch.distributed._composable.fsdp import fully_shard  # type: ignore[attr-defined]

_CONTAINERS = (torch.nn.ModuleList, torch.nn.ModuleDict, torch.nn.Sequential)


def parallelize(model: torch.nn.Module, mesh: DeviceMesh, layout: Json) -> Parallelized:
    options = dict(layout.get("options", {}))
    if "fsdp" not in layout:
        if options:
            raise UsageError(f"the options {sorted(options)} need 'fsdp'")
        return Parallelized(model)
    if mesh.device_type == "cpu" and torch.__version__ < "2.6":
        raise UsageError(f"FSDP on the CPU needs torch 2.6 or later, not {torch.__version__}")
    ranks = mesh["dp", "fsdp"] if "dp" in layout else mesh["fsdp"]
    globs = options.pop("blocks", None)
    if unshardable := _unshardable(model):
        if torch.__version__ < "2.7":
            raise UsageError(
                "for a model with scalar weights or several dtypes, FSDP needs torch 2.7 or later, "
                f"not {torch.__version__}"
            )
        options["ignored_params"] = unshardable
    for weight in unshardable:
        if weight.requires_grad:
            weight.register_hook(partial(_averaged, ranks))
    everywhere = _uses(model)
    for block in dict.fromkeys(_blocks(model) if globs is None else _named_blocks(model, globs)):
        # A weight that is also used outside the block must be gathered by the model.
        if (own := _uses(block)) and all(everywhere[weight] == count for weight, count in own.items()):
            fully_shard(block, mesh=ranks, **options)
    fully_shard(model, mesh=ranks, **options)
    return Parallelized(model)


def _averaged(ranks: DeviceMesh, gradient: torch.Tensor) -> torch.Tensor:
    """FSDP leaves the gradients of the weights that it ignores alone."""
    for axis in ranks.mesh_dim_names or ():
        gradient = summed(gradient, ranks[axis])
    return gradient / ranks.size()


def _blocks(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """Yields the outermost entries of containers. Inner ones, such as experts, may not run on every rank."""
    for child in module.children():
        if isinstance(module, _CONTAINERS) and type(child).forward is not torch.nn.Module.forward:
            yield child
        else:
            yield from _blocks(child)


def _named_blocks(model: torch.nn.Module, globs: str | list[str]) -> list[torch.nn.Module]:
    """Inner modules come first, as `fully_shard` requires."""
    found: dict[str, torch.nn.Module] = {}
    for glob in [globs] if isinstance(globs, str) else globs:
        if not (modules := modules_matching(model, glob)):
            raise UsageError(f"'{glob}' in 'options.blocks' matches no module")
        found.update(modules)
    return [found[path] for path in sorted(found, reverse=True) if path]


def _unshardable(model: torch.nn.Module) -> set[torch.nn.Parameter]:
    """FSDP takes no scalars, and only one dtype. A model may keep a few weights in float32."""
    sizes: Counter[torch.dtype] = Counter()
    for weight in model.parameters():
        sizes[weight.dtype] += weight.numel()
    usual = max(sizes, key=sizes.__getitem__, default=None)
    return {weight for weight in model.parameters() if weight.dtype != usual or weight.ndim == 0}


def _uses(module: torch.nn.Module) -> Counter[torch.nn.Parameter]:
    return Counter(weight for _, weight in module.named_parameters(remove_duplicate=False))
