"""Compares one head of the reference's attention with all of a rank's calls.

For each query, it counts how often the rank attends to each of the reference's keys. So shards, masked
filler, packed samples and the blocks of a ring are no difference.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from .value_index import typical_size

MAX_QUERIES = 256
_SCREENED_CHANNELS = 4


@dataclass(frozen=True)
class Difference:
    # Those that may be wrong, of "q", "k", "v", "mask" and "scale". The first is the likeliest.
    arguments: tuple[str, ...]
    text: str


@dataclass(frozen=True)
class Head:
    """One head of one sample, in one call. The tensors are [tokens, channels]."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    result: torch.Tensor
    mask: torch.Tensor | None
    is_causal: bool
    scale: float

    def weights(self, queries: torch.Tensor) -> torch.Tensor:
        """Returns the factor by which the mask multiplies each key's share, for these queries."""
        weights = torch.ones(len(queries), len(self.k), dtype=torch.float64)
        if self.mask is not None:
            mask = self.mask[queries]
            weights = mask.double() if mask.dtype == torch.bool else mask.double().exp()
        return weights * (torch.arange(len(self.k)) <= queries[:, None]) if self.is_causal else weights


def _rows(count: object) -> str:
    return f"{count} row{'' if count == 1 else 's'}"


def _keys(chosen: torch.Tensor) -> str:
    """Lists the first ranges of the reference's key positions."""
    edges = torch.nn.functional.pad(chosen.int(), (1, 1)).diff().nonzero().view(-1, 2).tolist()
    ranges = [str(begin) if end == begin + 1 else f"{begin}-{end - 1}" for begin, end in edges]
    return f"{'key' if chosen.sum() == 1 else 'keys'} {', '.join(ranges[:3])}{', ...' if ranges[3:] else ''}"


class HeadComparison:
    def __init__(self, theirs: Head, calls: list[Head], tolerance: float) -> None:
        self._theirs, self._tolerance = theirs, tolerance + 1e-7
        self._queries = self._real_queries()
        # Whether the rank has each of those queries, and whether its result is wrong.
        self.is_present, self._is_wrong = torch.zeros(2, len(self._queries), dtype=torch.bool)
        # Equal rows count as one key.
        self._first_equal = self._same_rows(theirs.k, theirs.k).int().argmax(1)
        self._copies = self._first_equal.bincount(minlength=len(theirs.k))
        self._expected = self._by_key(theirs.weights(self._queries), self._first_equal)
        self._counted, self._held = torch.zeros_like(self._expected), torch.zeros_like(self._copies)
        self._found: list[Difference] = []
        self._reordered: set[str] = set()
        for ours in calls:
            self._add(ours)

    def differences(self) -> list[Difference]:
        return list(dict.fromkeys([*self._found, *self._of_counts()])) if self._is_wrong.any() else []

    def _same_rows(self, a: torch.Tensor, b: torch.Tensor, channels: int | None = None) -> torch.Tensor:
        """Returns [rows of a, rows of b]."""
        if a.shape[1] != b.shape[1] or not len(a) or not len(b):
            return torch.zeros(len(a), len(b), dtype=torch.bool)
        size = a.double().norm(dim=1, keepdim=True) + typical_size(a.float()) * math.sqrt(a.shape[1])
        return torch.cdist(a[:, :channels].double(), b[:, :channels].double()).le(self._tolerance * size)

    def _by_key(self, weights: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
        return weights.new_zeros(len(weights), len(self._theirs.k)).index_add(1, keys, weights)

    def _real_queries(self) -> torch.Tensor:
        """Leaves out padding, whose result does not matter, and equal rows, which cannot be told apart."""
        head = self._theirs
        queries = torch.linspace(0, len(head.q) - 1, min(len(head.q), MAX_QUERIES)).round().long()
        is_real = self._same_rows(head.q[queries], head.q).sum(1) == 1
        if head.mask is not None and len(head.q) == len(head.k) > 1:
            # No other token attends to padding. Under a causal mask, nor does any to the last token.
            sees = (head.weights(queries)[:, queries] > 0).fill_diagonal_(False)
            is_real &= sees.any(0) | ((queries == len(head.q) - 1) & sees.any(1) & ~sees.triu().any())
        return queries[is_real]

    def _add(self, ours: Head) -> None:
        theirs, wanted = self._theirs, self._theirs.q[self._queries]
        if not self._same_rows(wanted, ours.q, _SCREENED_CHANNELS).any():
            return
        same_query = self._same_rows(wanted, ours.q)
        if not (has := same_query.any(1)).any():
            return
        rows = same_query.int().argmax(1)[has]
        self.is_present |= has
        self._is_wrong[has] |= ~self._same_rows(
            theirs.result[self._queries[has]], ours.result[rows]
        ).diagonal()
        same_key, weights = self._same_rows(ours.k, theirs.k), ours.weights(rows)
        is_known, is_attended = same_key.any(1), (weights > 0).any(0)
        keys = self._first_equal[same_key.int().argmax(1)[is_known]]
        self._counted[has] += self._by_key(weights[:, is_known], keys)
        self._held += keys.bincount(minlength=len(theirs.k))
        orders = {"q": rows, "k": keys[self._copies[keys] == 1]}
        self._reordered |= {name for name, order in orders.items() if (order.diff() < 0).any()}
        if unknown := int((is_attended & ~is_known).sum()):
            text = f"q attends to {_rows(unknown)} of k that its head does not have in the reference"
            self._found.append(Difference(("k", "mask") if is_known.any() else ("k", "q"), text))
        self._found += self._of_values(ours, same_key, is_attended & is_known)
        if not math.isclose(ours.scale, theirs.scale, rel_tol=1e-5):
            self._found.append(
                Difference(("scale",), f"the scale is {ours.scale:.4g}, not {theirs.scale:.4g}")
            )

    def _of_values(self, ours: Head, same_key: torch.Tensor, matters: torch.Tensor) -> Iterator[Difference]:
        same_value = self._same_rows(ours.v, self._theirs.v)
        is_wrong = matters & ~(same_key & same_value).any(1)
        if moved := int((is_wrong & same_value.any(1)).sum()):
            yield Difference(("v", "k"), f"v has {_rows(moved)} in another order than k")
        if unknown := int((is_wrong & ~same_value.any(1)).sum()):
            yield Difference(("v",), f"v has {_rows(unknown)} that its head does not have in the reference")

    def _of_counts(self) -> Iterator[Difference]:
        counted, expected = self._counted[self._is_wrong], self._expected[self._is_wrong]
        in_both = (counted > 0) & (expected > 0)
        if (expected % 1 != 0).any():
            # A bias may be shifted by one number for each query.
            ratios = (counted / expected).where(in_both, torch.nan)
            counted = counted / ratios.nanmedian(1, keepdim=True).values.nan_to_num(1)
        differs = ~torch.isclose(counted, expected, max(self._tolerance, 1e-3), 1e-30)
        is_lacking = differs.any(0) & (self._held == 0)
        is_repeated = (self._held > self._copies) & (in_both & (counted > 1.5 * expected)).any(0)
        if is_lacking.any() and not any(each.arguments[0] == "k" for each in self._found):
            yield Difference(("k",), f"k lacks {int(is_lacking.sum())} of {_rows(len(self._held))}")
        if is_repeated.any():
            times = math.ceil((self._held / self._copies)[is_repeated].max())
            often = "twice" if times == 2 else f"{times} times"
            yield Difference(("k", "mask"), f"k has {_rows(int(is_repeated.sum()))} {often}")
        differs &= ~is_lacking & ~is_repeated
        # A mask is by position, so it may be right for rows in another order.
        arguments = ("mask", *sorted(self._reordered))
        if differs.any() and self._reordered:
            names = " and ".join(arguments[1:])
            yield Difference((*arguments[1:], "mask"), f"the rows of {names} are reordered")
        if (shown := (differs & (expected == 0)).any(0)).any():
            yield Difference(arguments, f"queries see {_keys(shown)}, which the reference's mask hides")
        if (hidden := (differs & (counted == 0)).any(0)).any():
            yield Difference(arguments, f"the mask hides {_keys(hidden)}, which the reference's does not")
        if (differs & in_both).any():
            yield Difference(arguments, "the mask adds other values to the scores")
