"""Says which arguments of an attention with a wrong result differ from the reference's, and how."""

from collections.abc import Callable, Iterable

import torch

from .agreement import Agreement
from .heads import MAX_QUERIES, Difference, Head, HeadComparison
from .trace import Node, Trace

_MAX_MULTIPLICATIONS = 1 << 37


def _heads(trace: Trace, node: Node) -> list[Head]:
    """Returns none if a value was not kept."""
    assert node.attention is not None
    arguments = {name: trace.nodes.get(key) for name, key in node.attention["nodes"].items()}
    given = {name: each.value for name, each in arguments.items() if each and each.value is not None}
    if (result := node.value) is None or given.keys() != arguments.keys():
        return []
    lead, q, k = result.shape[:-2], given["q"], given["k"]

    def part(tensor: torch.Tensor, head: list[int]) -> torch.Tensor:
        # This covers broadcasting, and key heads that several query heads share.
        tensor = tensor[(None,) * (result.ndim - tensor.ndim)]
        return tensor[tuple(i * tensor.shape[axis] // lead[axis] for axis, i in enumerate(head))]

    mask = given.get("mask")
    return [
        Head(
            part(q, head),
            part(k, head),
            part(given["v"], head),
            part(result, head),
            None if mask is None else part(mask, head).expand(q.shape[-2], k.shape[-2]),
            node.attention["causal"],
            node.attention["scale"],
        )
        for head in torch.ones(lead).nonzero().tolist()
    ]


class Attention:
    def __init__(
        self, agreement: Agreement, trace: Trace, wrong: list[Node], is_cleared: Callable[[Node], bool]
    ) -> None:
        self._agreement, self._trace, self._is_cleared = agreement, trace, is_cleared
        # Empty if their arguments could not be compared.
        self.calls = [node for node in wrong if node.attention and not trace.target.is_backward]
        found = self._compare() if self.calls else None
        if found is None:
            self.calls = []
        self.differences = found or []
        changed = [name for name in ("q", "k", "v", "mask") if not all(map(is_cleared, self.inputs([name])))]
        if self.differences and changed:
            # Where the values leave two arguments in doubt, a control may clear one.
            kept = (tuple(name for name in each.arguments if name in changed) for each in self.differences)
            self.differences = [
                Difference(names or each.arguments, each.text)
                for names, each in zip(kept, self.differences, strict=True)
            ]

    def inputs(self, names: Iterable[str]) -> list[Node]:
        given = [node.attention["nodes"] for node in self.calls if node.attention]
        keys = {call[name] for name in names for call in given if name in call}
        return [node for key, node in self._trace.nodes.items() if key in keys]

    def _named_where(self, holds: Callable[[Node], bool]) -> list[str]:
        return [name for name in ("q", "k", "v") if any(map(holds, self.inputs([name])))]

    def _compare(self) -> list[Difference] | None:
        # A mask does not stop these.
        if names := self._named_where(
            lambda node: node.value is not None and not node.value.isfinite().all()
        ):
            return [Difference((name,), f"{name} has NaN or infinity") for name in names]
        if self._is_rewritten("q") or self._is_rewritten("k"):
            return None
        names = self._named_where(
            lambda node: self._agreement.has_other_values(node) and not self._is_cleared(node)
        )
        # A query with other values has no counterpart whose keys could be counted.
        if "q" in names:
            return [
                Difference((name,), f"{name} has values that the reference does not have") for name in names
            ]
        ours = [head for node in self._all_blocks() for head in _heads(self._trace, node)]
        has_queries, work = False, 0
        for head in self._reference_heads() if ours else ():
            work += (4 * MAX_QUERIES * len(ours) + 3 * head.k.numel()) * len(head.k)
            if work > _MAX_MULTIPLICATIONS:
                return None
            comparison = HeadComparison(head, ours, self._agreement.tolerance)
            if differences := comparison.differences():
                return differences
            has_queries |= bool(comparison.is_present.any())
        return [] if has_queries else None

    def _is_rewritten(self, name: str) -> bool:
        """True if an argument has other values by design, as a q that is scaled beforehand has.

        Then the control has them too, or some rank gets right results from them.
        """
        share = self._agreement.share
        if not (other := [node for node in self.inputs([name]) if share(node) == 0]):
            return False
        return all(map(self._is_cleared, other)) or any(
            (share(node) or 0) > 0.5 and share(argument) == 0
            for trace in self._agreement.variant
            for node in self._from_same_lines(trace.nodes.values())
            if node.attention and (argument := trace.nodes.get(node.attention["nodes"][name]))
        )

    def _all_blocks(self) -> list[Node]:
        """One block of a ring may give the reference's result, which a later block then spoils."""
        return self._from_same_lines(self._agreement.since_last_taps(self._trace))

    def _from_same_lines(self, nodes: Iterable[Node]) -> list[Node]:
        """Returns the attentions that are called from where the wrong ones are."""
        stacks = {node.stack for node in self.calls}
        return [node for node in nodes if node.attention and node.stack in stacks]

    def _reference_heads(self) -> Iterable[Head]:
        for trace in self._agreement.reference:
            calls = [node for node in self._agreement.since_last_taps(trace) if node.attention]
            for node in [each for each in calls if not self._agreement.is_produced(each)] or calls[-1:]:
                yield from _heads(trace, node)
