"""Finds the reference's values for a tensor that may be a batch of them, a shard, or both."""

import math
from dataclasses import dataclass

import torch

_MAX_DISTANCES = 1 << 24


@dataclass(frozen=True)
class Candidate:
    """One sample's input in one of the reference's calls."""

    values: torch.Tensor
    # The largest relative error that may be rounding.
    limit: float
    call: int


@dataclass(frozen=True)
class Match:
    # The tensor, with the reference's row wherever that is within its limit.
    replaced: torch.Tensor
    # The mean relative error of its rows: against the nearest of all, and of each call's.
    error: float
    error_by_call: dict[int, float]
    is_within_limit: bool


def match_rows(own: torch.Tensor, candidates: list[Candidate]) -> Match | None:
    """Returns None if the shapes have nothing in common."""
    candidates = [
        each for each in candidates if each.values.numel() and each.values.is_complex() == own.is_complex()
    ]
    if not candidates or not own.numel():
        return None
    shapes = {each.values.shape for each in candidates}
    first = candidates[0].values
    best = None
    # Whole samples come first, because short rows may be near the wrong ones by chance.
    if len(shapes) == 1 and first.shape[1:] == own.shape[1:] and own.numel() % first.numel() == 0:
        best = _match(own, candidates, [], first.numel())
        if best.is_within_limit or best.error == 0 or first.shape[:1].numel() == 1:
            return best
    if own.ndim > 0 and all(len(shape) == own.ndim for shape in shapes):
        axes = [a for a in range(own.ndim) if a == 0 or any(shape[a] != own.shape[a] for shape in shapes)]
        width = own.numel() // math.prod(own.shape[axis] for axis in axes)
    elif own.ndim > 0 and all(shape[-1:] == own.shape[-1:] for shape in shapes):
        axes, width = [], own.shape[-1]
    else:
        return best
    by_rows = _match(own, candidates, axes, width)
    return by_rows if best is None or by_rows.error < best.error / 2 else best


def _match(own: torch.Tensor, candidates: list[Candidate], axes: list[int], width: int) -> Match:
    """A row has `width` elements, once `axes` are moved to the front."""
    front = list(range(len(axes)))
    moved = own.movedim(axes, front)
    rows = moved.reshape(-1, width)
    numbers = _as_numbers(rows)
    nearest, errors = rows.clone(), torch.full((len(rows),), math.inf, dtype=torch.float64)
    is_near = torch.zeros(len(rows), dtype=torch.bool)
    by_call: dict[int, torch.Tensor] = {}
    for candidate in candidates:
        theirs = candidate.values.movedim(axes, front).reshape(-1, width)
        index, error = _nearest(numbers, _as_numbers(theirs))
        by_call[candidate.call] = error.minimum(by_call.get(candidate.call, error))
        is_better = error < errors
        nearest[is_better] = theirs[index[is_better]].to(rows.dtype)
        is_near[is_better] = error[is_better] <= candidate.limit
        errors = errors.minimum(error)
    # A NaN or an infinity on one side is no rounding.
    is_near &= (nearest.isfinite() == rows.isfinite()).all(1)
    replaced = nearest.where(is_near[:, None], rows).reshape(moved.shape).movedim(front, axes)
    means = {call: float(each.mean()) for call, each in by_call.items()}
    return Match(replaced, float(errors.mean()), means, bool(is_near.all()))


def _nearest(rows: torch.Tensor, theirs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the index of each row's nearest in `theirs`, and its relative error."""
    sizes = theirs.norm(dim=1)
    chunks = rows.split(max(1, _MAX_DISTANCES // len(theirs)))
    index = torch.cat([(sizes.square() - 2 * chunk @ theirs.T).argmin(1) for chunk in chunks])
    # A small row has as much rounding error as the others.
    scale = sizes[index].clamp(min=max(float(sizes.square().mean().sqrt()), 1e-300))
    return index, ((rows - theirs[index]).norm(dim=1) / scale).clamp(max=1e6)


def _as_numbers(rows: torch.Tensor) -> torch.Tensor:
    real = torch.view_as_real(rows.resolve_conj()).flatten(1) if rows.is_complex() else rows
    return real.double().nan_to_num(0, 0, 0)
