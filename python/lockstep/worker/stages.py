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
    # Modules that another rank has no real copy of, and emptied ones. One of them ends a stage.
    own: set[torch.nn.Module] = field(default_factory=set)


def find_stages(paths: dict[torch.nn.Module, str]) -> Stages:
    """Collective. `paths` has all modules of this rank's model."""
    stages = Stages()
    if dist.get_world_size() == 1:
        return stages
    mine = _real_parts(paths)
    by_rank: list[set[str]] = [set() for _ in range(dist.get_world_size())]
    dist.all_gather_object(by_rank, mine)
    everywhere = mine.intersection(*by_rank)
    lacking = {prefix for part in set().union(*by_rank) - mine for prefix in _prefixes(part)}
    for module, path in paths.items():
        if path in lacking:
            (stages.incomplete if path in mine else stages.stand_ins).add(module)
        is_emptied = path in lacking and not [*module.children(), *module.parameters()]
        if is_emptied or path not in everywhere:
            stages.own.add(module)
    return stages


def _real_parts(paths: dict[torch.nn.Module, str]) -> set[str]:
    """Returns the path of each module that is no identity, and a further entry for each that has weights."""
    parts = []
    for module, path in paths.items():
        # Not one for each weight: under tensor parallelism a bias may be on one rank only.
        if any(not weight.is_meta for weight in module.parameters(recurse=False)):
            parts.append(f"{path}.<weights>")
        elif not isinstance(module, torch.nn.Identity):
            parts.append(path)
    return {prefix for part in parts for prefix in _prefixes(part)}


def _prefixes(path: str) -> list[str]:
    names = path.split(".")
    return [".".join(names[:count]) for count in range(len(names) + 1)]
