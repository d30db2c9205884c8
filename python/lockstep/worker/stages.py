"""Finds the modules that differ between the ranks, as they do between the stages of a pipeline."""

from dataclasses import dataclass, field

import torch
import torch.distributed as dist


@dataclass
class Stages:
    # Identity modules where another rank has a real one. Their results are not tapped.
    stand_ins: set[torch.nn.Module] = field(default_factory=set)
    # Modules that lack a part that another rank has.
    incomplete: set[torch.nn.Module] = field(default_factory=set)
    # Modules that another rank has no real copy of, and emptied ones: a stage's result comes from one of them.
    own: set[torch.nn.Module] = field(default_factory=set)


def find_stages(model: torch.nn.Module) -> Stages:
    """Collective."""
    stages = Stages()
    if dist.get_world_size() == 1:
        return stages
    mine = _real_parts(model)
    by_rank: list[set[str]] = [set() for _ in range(dist.get_world_size())]
    dist.all_gather_object(by_rank, mine)
    everywhere = mine.intersection(*by_rank)
    lacking = {prefix for part in set().union(*by_rank) - mine for prefix in _prefixes(part)}
    for path, module in model.named_modules():
        if path in lacking:
            (stages.incomplete if path in mine else stages.stand_ins).add(module)
        is_emptied = path in lacking and not any(module.children()) and not any(module.parameters())
        if is_emptied or path not in everywhere:
            stages.own.add(module)
    return stages


def _real_parts(model: torch.nn.Module) -> set[str]:
    """Returns the paths of the weights, and of the modules that have weights or are no identity."""
    weights = [name for name, each in model.named_parameters(remove_duplicate=False) if not each.is_meta]
    modules = model.named_modules(remove_duplicate=False)
    leaves = [path for path, each in modules if not isinstance(each, torch.nn.Identity)]
    return {prefix for path in (*weights, *leaves) for prefix in _prefixes(path)}


def _prefixes(path: str) -> list[str]:
    names = path.split(".")
    return [".".join(names[:count]) for count in range(len(names) + 1)]
