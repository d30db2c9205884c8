"""Says which of an attention's queries, keys, values and mask differ from the reference's, and how.

For each query, it counts how often the variant attends to each of the reference's keys, over all of its calls.
So shards, filler that is masked, packed samples and the blocks of a ring are no difference.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from .trace import Node, Trace
from .value_index import typical_size

_MAX_QUERIES = 256
_MAX_MULTIPLICATIONS = 1 << 37


@dataclass(frozen=True)
class Difference:
    # "q", "k", "v", "mask" or "scale".
    argument: str
    text: str


@dataclass(frozen=True)
class _Head:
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
        weights = torch.ones(len(queries), len(self.k))
        if self.mask is not None:
            mask = self.mask[queries]
            weights = mask.float() if mask.dtype == torch.bool else mask.float().clamp(max=80).exp()
        return weights * (torch.arange(len(self.k)) <= queries[:, None]) if self.is_causal else weights


def _heads(trace: Trace, node: Node) -> list[_Head]:
    assert node.attention is not None
    given = {
        name: trace.nodes[key].value if key in trace.nodes else None
        for name, key in node.attention["nodes"].items()
    }
    q, k, v, mask, result = given["q"], given["k"], given["v"], given.get("mask"), node.value
    if q is None or k is None or v is None or result is None or ("mask" in given and mask is None):
        return []
    lead = result.shape[:-2]

    def of_head(tensor: torch.Tensor, index: tuple[int, ...]) -> torch.Tensor:
        # This covers broadcasting, and key heads that several query heads share.
        tensor = tensor[(None,) * (len(lead) + 2 - tensor.ndim)]
        return tensor[
            tuple(i * size // whole for i, size, whole in zip(index, tensor.shape, lead, strict=False))
        ]

    scale = node.attention["scale"] or q.shape[-1] ** -0.5
    return [
        _Head(
            *(of_head(each, index) for each in (q, k, v, result)),  # type: ignore[arg-type]
            None if mask is None else of_head(mask, index).expand(q.shape[-2], k.shape[-2]),
            node.attention["causal"],
            scale,
        )
        for index in map(tuple, torch.ones(lead).nonzero().tolist())
    ]


def _rows(count: int) -> str:
    return f"{count} row{'' if count == 1 else 's'}"


def _keys(chosen: torch.Tensor) -> str:
    """Lists the first ranges of the reference's key positions."""
    edges = torch.nn.functional.pad(chosen.int(), (1, 1)).diff().nonzero().view(-1, 2).tolist()
    ranges = [str(begin) if end == begin + 1 else f"{begin}-{end - 1}" for begin, end in edges]
    return f"{'key' if chosen.sum() == 1 else 'keys'} {', '.join(ranges[:3])}{', ...' if ranges[3:] else ''}"


class _Comparer:
    def __init__(self, ours: list[_Head], tolerance: float) -> None:
        self._ours, self._tolerance = ours, tolerance

    def same_rows(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        """Returns [rows of a, rows of b]."""
        if a.shape[1] != b.shape[1] or not len(a) or not len(b):
            return torch.zeros(len(a), len(b), dtype=torch.bool)
        size = b.double().norm(dim=1) + typical_size(b.float()) * math.sqrt(b.shape[1])
        return torch.cdist(a.double(), b.double()) <= (self._tolerance + 1e-7) * size

    def differences(self, theirs: _Head) -> list[Difference]:
        queries = self._real_queries(theirs)
        # Equal rows count as one key.
        first_equal = self.same_rows(theirs.k, theirs.k).int().argmax(1)
        expected = torch.zeros(len(queries), len(theirs.k)).index_add(1, first_equal, theirs.weights(queries))
        copies = torch.zeros(len(theirs.k)).index_add(0, first_equal, torch.ones(len(theirs.k)))
        counted, held = torch.zeros_like(expected), torch.zeros_like(copies)
        is_wrong = torch.zeros(len(queries), dtype=torch.bool)
        found: list[Difference] = []
        is_reordered = False
        for ours in self._ours:
            # A few channels rule out most other heads.
            if not self._may_share_rows(theirs.q[queries], ours.q):
                continue
            same_query = self.same_rows(theirs.q[queries], ours.q)
            if not (has := same_query.any(1)).any():
                continue
            rows = same_query.int().argmax(1)[has]
            is_wrong[has] |= ~self.same_rows(ours.result[rows], theirs.result[queries[has]]).diagonal()
            same_key, weights = self.same_rows(ours.k, theirs.k), ours.weights(rows)
            is_known, is_attended = same_key.any(1), (weights > 0).any(0)
            keys = first_equal[same_key.int().argmax(1)[is_known]]
            counted[has] += torch.zeros(len(rows), len(theirs.k)).index_add(1, keys, weights[:, is_known])
            held.index_add_(0, keys, torch.ones(len(keys)))
            is_reordered |= ours.is_causal and bool((keys.diff() < 0).any()) and bool((copies <= 1).all())
            if unknown := int((is_attended & ~is_known).sum()):
                found.append(
                    Difference("k", f"k has {_rows(unknown)} that the reference's head does not have")
                )
            found += self._of_values(ours, theirs, same_key, is_attended & is_known)
            if not math.isclose(ours.scale, theirs.scale, rel_tol=1e-5):
                found.append(Difference("scale", f"the scale is {ours.scale:.4g}, not {theirs.scale:.4g}"))
        if not is_wrong.any():
            return []
        counted, expected = counted[is_wrong], expected[is_wrong]
        has_other_keys = any(each.argument == "k" for each in found)
        return found + list(self._of_counts(counted, expected, held, copies, is_reordered, has_other_keys))

    def _may_share_rows(self, a: torch.Tensor, b: torch.Tensor) -> bool:
        limit = (
            2
            * (self._tolerance + 1e-7)
            * (a.float().norm(dim=1) + typical_size(a.float()) * a.shape[1] ** 0.5)
        )
        return a.shape[1] == b.shape[1] and bool(
            (torch.cdist(a[:, :4].double(), b[:, :4].double()) <= limit[:, None]).any()
        )

    def _real_queries(self, head: _Head) -> torch.Tensor:
        """Leaves out padding, whose result does not matter, and equal rows, which cannot be told apart."""
        queries = torch.linspace(0, len(head.q) - 1, min(len(head.q), _MAX_QUERIES)).round().long()
        is_real = self.same_rows(head.q[queries], head.q).sum(1) == 1
        if head.mask is not None and len(head.q) == len(head.k) > 1:
            is_attended = head.weights(queries)[:, queries] > 0
            is_last = head.is_causal | (not is_attended.triu(1).any()) and queries == len(head.q) - 1
            is_real &= (is_attended.sum(0) > is_attended.diagonal()) | (is_last & (is_attended.sum(1) > 1))
        return queries[is_real]

    def _of_values(
        self, ours: _Head, theirs: _Head, same_key: torch.Tensor, matters: torch.Tensor
    ) -> Iterator[Difference]:
        same_value = self.same_rows(ours.v, theirs.v)
        is_wrong = matters & ~(same_key & same_value).any(1)
        if moved := int((is_wrong & same_value.any(1)).sum()):
            yield Difference("v", f"v has {_rows(moved)} in another order than k")
        if unknown := int((is_wrong & ~same_value.any(1)).sum()):
            yield Difference("v", f"v has {_rows(unknown)} that the reference's head does not have")

    def _of_counts(
        self,
        counted: torch.Tensor,
        expected: torch.Tensor,
        held: torch.Tensor,
        copies: torch.Tensor,
        is_reordered: bool,
        has_other_keys: bool,
    ) -> Iterator[Difference]:
        differs = ~torch.isclose(counted, expected, max(self._tolerance, 1e-3), 1e-30)
        is_lacking = differs.any(0) & (held == 0)
        is_repeated = (held > copies) & (differs & (expected > 0) & (counted > 1.5 * expected)).any(0)
        if is_lacking.any() and not has_other_keys:
            yield Difference("k", f"k lacks {int(is_lacking.sum())} of {_rows(len(held))}")
        if is_repeated.any():
            times = round(float((held / copies)[is_repeated].max()))
            often = "twice" if times <= 2 else f"{times} times"
            yield Difference("k", f"k has {_rows(int(is_repeated.sum()))} {often}")
        differs &= ~is_lacking & ~is_repeated
        if differs.any() and is_reordered:
            yield Difference("k", "k's rows are reordered under a causal mask")
            return
        if (shown := (differs & (expected == 0)).any(0)).any():
            yield Difference("mask", f"the mask lets queries see {_keys(shown)}, which the reference's hides")
        if (hidden := (differs & (counted == 0)).any(0)).any():
            yield Difference("mask", f"the mask hides {_keys(hidden)}, which the reference's does not")
        if (differs & (counted > 0) & (expected > 0)).any():
            yield Difference("mask", "the mask adds other values to the scores")


def compare_attention(
    ours: list[tuple[Trace, Node]], theirs: list[tuple[Trace, Node]], tolerance: float
) -> list[Difference] | None:
    """Describes the first head that differs. Returns None if the values were not kept, or are too many."""
    own = [head for each in ours for head in _heads(*each)]
    heads = [head for each in theirs for head in _heads(*each)]
    if not own or not heads:
        return None
    comparer, work = _Comparer(own, tolerance), 0
    for head in heads:
        if differences := comparer.differences(head):
            return list(dict.fromkeys(differences))
        work += (4 * _MAX_QUERIES * len(own) + 3 * head.k.numel()) * len(head.k)
        if work > _MAX_MULTIPLICATIONS:
            return None
    return []
