"""Finds the modules that differ between the ranks, as they do between the stages of a pipeline."""

import json
from dataclasses import dataclass, field

import torch
import torch.distributed as dist


@dataclass
class Stages:
    # The first rank that has the same modules as this one.
    number: int = 0
    # True if this rank has the last module that not all ranks have, and so must return the model's result.
    is_last: bool = False
    # Identity modules where another rank has a real one. Their results are not tapped.
    stand_ins: set[torch.nn.Module] = field(default_factory=set)
    # Modules that lack a part that another rank has.
    incomplete: set[torch.nn.Module] = field(default_factory=set)
    # Modules that another rank has no real copy of, and emptied ones. One of them ends a stage.
    own: set[torch.nn.Module] = field(default_factory=set)


def find_stages(paths: dict[torch.nn.Module, str], original: list[str]) -> Stages:
    """Collective. `paths` has all modules of this rank's model, and `original` those before `parallelize`."""
    stages = Stages()
    if dist.get_world_size() == 1:
        return stages
    mine = _real_parts(paths)
    # Through the store, because torch's collectives of objects need NumPy.
    store = dist.PrefixStore("lockstep-stages", dist.distributed_c10d._get_default_store())
    store.set(str(dist.get_rank()), json.dumps([list(mine), original]))
    gathered = [json.loads(store.get(str(rank))) for rank in range(dist.get_world_size())]
    by_rank = [set(parts) for parts, _ in gathered]
    everywhere = mine.intersection(*by_rank)
    anywhere = mine.union(*by_rank)
    stages.number = by_rank.index(mine)
    # Ranks that each built only their stage have no order in common.
    if all(theirs == original for _, theirs in gathered):
        shared_out = [path for path in original if path in anywhere and path not in everywhere]
        stages.is_last = bool(shared_out) and shared_out[-1] in mine
    lacking = {prefix for part in anywhere - mine for prefix in _prefixes(part)}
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
