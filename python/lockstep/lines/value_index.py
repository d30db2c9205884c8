"""Finds a tensor's values among those of other tensors, however they were sharded, joined or transposed.

One value could match by chance. So an element is found only together with its next few neighbours along one
of its axes, which must follow each other along some axis of the other tensor too. Every layout keeps such
runs along at least one axis.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

# A larger tensor is sampled.
MAX_PROBES = 1 << 15
_RANDOM_PROBES = 1024
_SCREENING_PROBES = 256
_MAX_CANDIDATES = 1 << 21
_MAX_INDEXED = 1 << 27
# Larger values are mask constants.
_MAX_VALUE = 1e30
# A tensor this small has no runs, and is compared element by element with other small ones.
_SMALL = 16


@dataclass(frozen=True)
class Found:
    # Of the tensor's elements, apart from zeros and mask constants.
    share: float
    # By the position of an indexed tensor: how many of them it has.
    hits: Counter[int] = field(default_factory=Counter)


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return (tensor if tensor.dtype == torch.float64 else tensor.float()).contiguous()


def typical_size(values: torch.Tensor) -> float:
    """The median magnitude, which no outlier or mask constant moves."""
    sizes = values.flatten()[:: 1 + values.numel() // 4099].abs()
    sizes = sizes[(sizes > 0) & (sizes < _MAX_VALUE)]
    return float(sizes.median()) if len(sizes) else 0.0


def is_recognisable(tensor: torch.Tensor) -> bool:
    """False for a tensor with too few distinct values, such as a mask or a constant."""
    flat = as_real(tensor).flatten()
    values = flat[_is_informative(flat)]
    if len(flat) <= _SMALL and not (values * 64 % 1 == 0).all():
        return True
    return len(values[:: 1 + len(values) // 4099].unique()) > 2


def are_close(a: torch.Tensor, b: torch.Tensor, tolerance: float) -> bool:
    if a.shape != b.shape or a.is_complex() != b.is_complex():
        return False
    a, b = as_real(a).double(), as_real(b).double()
    return torch.allclose(a, b, tolerance, tolerance * typical_size(b), equal_nan=True)


class ValueIndex:
    def __init__(self, tensors: list[torch.Tensor], tolerance: float) -> None:
        """`tolerance` is relative. If the tensors are too large together, the first ones are left out."""
        self._tolerance = tolerance
        self._run = 4 if tolerance < 1e-3 else 8
        room = _MAX_INDEXED
        real: list[torch.Tensor] = []
        for tensor in reversed(tensors):
            room -= tensor.numel()
            real.append(as_real(tensor).float() if room >= 0 or not real else torch.empty(0))
        real.reverse()
        self._values = torch.cat([torch.empty(0), *(each.flatten() for each in real)])
        self._sizes = torch.tensor([each.numel() for each in real], dtype=torch.long)
        self._ends = self._sizes.cumsum(0)
        steps = [[step for _, step in _axes(each.shape)] or [1] for each in real]
        width = max(map(len, steps), default=1)
        self._steps = torch.tensor([each + [0] * (width - len(each)) for each in steps], dtype=torch.long)
        self._positions = _is_informative(self._values).logical_and(~self._values.isnan()).nonzero()[:, 0]
        self._sorted, order = self._values[self._positions].sort()
        self._positions = self._positions[order]

    def find(self, tensor: torch.Tensor) -> Found | None:
        if not is_recognisable(tensor):
            return None
        values = as_real(tensor).float()
        flat = values.flatten()
        if len(flat) <= MAX_PROBES:
            return self._search(values, _shuffled(_is_informative(flat).nonzero()[:, 0]))
        informative = _is_informative(flat).nonzero()[:, 0]
        generator = torch.Generator().manual_seed(0)
        random = informative[torch.randint(len(informative), (_RANDOM_PROBES,), generator=generator)]
        if self._search(values, random[:_SCREENING_PROBES]).share == 0:
            return Found(0)
        # The largest value of each stretch is a rare one, so it costs little to look for one in every row.
        length = len(flat) // MAX_PROBES
        stretches = (
            flat.where(_is_informative(flat), 0).abs()[: len(flat) // length * length].view(-1, length)
        )
        largest = stretches.argmax(1) + length * torch.arange(len(stretches))
        return self._search(values, torch.cat([random, _shuffled(largest[_is_informative(flat[largest])])]))

    def _search(self, values: torch.Tensor, probes: torch.Tensor) -> Found:
        flat, size = values.flatten(), typical_size(values)
        margin = self._tolerance * (flat[probes].abs() + size)
        first = torch.searchsorted(self._sorted, flat[probes] - margin)
        counts = torch.searchsorted(self._sorted, flat[probes] + margin, right=True) - first
        counts[flat[probes].isnan()] = 0
        kept = max(1, int((counts.cumsum(0) <= _MAX_CANDIDATES).sum()))
        probes, first, counts = probes[:kept], first[:kept], counts[:kept]
        # One entry for each pair of a probe and an indexed element with its value.
        which = torch.repeat_interleave(counts)
        place = self._positions[torch.arange(len(which)) + (first - counts.cumsum(0) + counts)[which]]
        owner = torch.searchsorted(self._ends, place, right=True)
        is_found = torch.zeros(len(probes), dtype=torch.bool)
        hits: Counter[int] = Counter()

        def accept(pairs: torch.Tensor) -> None:
            is_found[which[pairs]] = True
            hits.update((torch.unique(owner[pairs] * len(probes) + which[pairs]) // len(probes)).tolist())

        if len(flat) <= _SMALL and self._run == 4:
            accept((self._sizes[owner] <= _SMALL).nonzero()[:, 0])
        for step, run, starts in self._runs(values.shape, probes):
            pending = (~is_found)[which].nonzero()[:, 0]
            for steps in self._steps.T if len(pending) else ():
                pairs = pending[steps[owner[pending]] > 0]
                # The middle first, because the probe itself is usually at one end.
                for index in (*range(1, run), 0):
                    offset = starts[which[pairs]] + index
                    ours = flat[probes[which[pairs]] + offset * step]
                    at = (place[pairs] + offset * steps[owner[pairs]]).clamp(0, len(self._values) - 1)
                    theirs = self._values[at]
                    is_close = (ours - theirs).abs() <= self._tolerance * (ours.abs() + size)
                    pairs = pairs[is_close & ours.isfinite() | (ours == theirs)]
                accept(pairs)
        return Found(int(is_found.sum()) / len(probes), hits)

    def _runs(self, shape: torch.Size, probes: torch.Tensor) -> Iterator[tuple[int, int, torch.Tensor]]:
        """Yields the stride and the length of a run, and where it starts, counted from each probe."""
        for length, step in _axes(shape):
            if (run := min(self._run, length)) >= 0.75 * self._run:
                along = probes // step % length
                yield step, run, along.clamp(max=length - run) - along
                yield step, run, (along - run + 1).clamp(min=0) - along


def _shuffled(probes: torch.Tensor) -> torch.Tensor:
    """The last ones are left out if there are too many candidates."""
    return probes[torch.randperm(len(probes), generator=torch.Generator().manual_seed(0))]


def _is_informative(values: torch.Tensor) -> torch.Tensor:
    """A NaN counts, so that it is never found."""
    return (values != 0) & ~(values.abs() >= _MAX_VALUE)


def _axes(shape: torch.Size) -> list[tuple[int, int]]:
    """Returns the length and the stride of each axis longer than 1, the innermost first."""
    return [(shape[a], math.prod(shape[a + 1 :])) for a in reversed(range(len(shape))) if shape[a] > 1]
