"""Decides which of a variant's values are the reference's, and which of the reference's it produces."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable

import torch

from ..worker.channel import Json
from .trace import Node, Trace
from .value_index import MAX_PROBES, Found, ValueIndex, are_close, as_real

# Below this, a tap that passed was aligned in a way that its own values do not show, such as a sum.
_MIN_SHARE = 0.25


def _values_of(traces: list[Trace]) -> dict[Node, torch.Tensor]:
    return {node: node.value for each in traces for node in each.nodes.values() if node.value is not None}


class Agreement:
    def __init__(self, reference: list[Trace], variant: list[Trace], request: Json) -> None:
        """The traces may be of any call of the tap's module."""
        self.tolerance: float = request["tolerance"]
        self.reference = [trace for trace in reference if trace.tap == request["tap"]]
        # The degree and the rank stride of each layout axis, and of all ranks together.
        axes = [(degree, stride) for degree, stride in request["axes"]]
        self._groups = list(dict.fromkeys([*axes, *((degree * stride, 1) for degree, stride in axes[:1])]))
        self._trace_of = {node: trace for trace in reference + variant for node in trace.nodes.values()}
        self._passed = {
            node for each in reference + variant for node in each.nodes_of_taps(request["passed"])
        }
        theirs = _values_of(self.reference)
        self._theirs = list(theirs)
        self._in_reference = ValueIndex(list(theirs.values()), self.tolerance)
        self.found = functools.cache(self._found)
        self.share_produced = functools.cache(self._share_produced)
        self.is_term_of_sum = functools.cache(self._is_term_of_sum)
        self._summed: set[Node] = set()
        self._floor: dict[Trace, float] = {}
        self._gradient_scale = 1.0
        self.variant = self._same_call(variant, [each for each in reference if each not in self.reference])
        self._find_gradient_scale()
        ours = _values_of(self.variant)
        scaled = [
            as_real(value) / self._gradient_scale for node, value in ours.items() if self._is_scaled(node)
        ]
        self._in_variant = ValueIndex([*ours.values(), *scaled], self.tolerance)
        # Filler rows are only the variant's, and padding may be only the reference's. The taps that passed
        # show how much of a value may be left over.
        self._floor = {trace: self._lowest(trace, self.share) for trace in self.variant}
        self._floor |= {trace: self._lowest(trace, self.share_produced) for trace in self.reference}

    def agrees(self, node: Node) -> bool:
        """True if all of its values are the reference's, in any order, and the ranks lack none of those."""
        if node in self._passed:
            return True
        if node.value is not None and not node.is_float:
            # Many tensors have the same small integers, so only the same operator's result counts.
            same = (each.value for each in self._theirs if each.site() == node.site())
            return any(each is not None and are_close(node.value, each, 0) for each in same)
        if (found := self.found(node)) is None:
            return False
        is_whole = all(any(map(self.is_produced, owners)) for owners in self._owners(found))
        return (self._is_enough(node, found.share) and is_whole) or self.is_term_of_sum(node)

    def share(self, node: Node) -> float | None:
        """Returns how much of its value is the reference's, or None if that cannot be told."""
        return found.share if (found := self.found(node)) else None

    def has_other_values(self, node: Node) -> bool:
        return (share := self.share(node)) is not None and not self._is_enough(node, share)

    def is_produced(self, theirs: Node) -> bool:
        is_known = theirs in self._passed or theirs in self._summed
        return is_known or self._is_enough(theirs, self.share_produced(theirs))

    def only_moves(self, node: Node) -> bool:
        """True if its inputs already had its values, as for a view, a concatenation or a gather."""
        if node.only_copies or (found := self.found(node)) is None:
            return node.only_copies
        trace = self._trace_of[node]
        views = trace.walk_back([node], lambda each: each.value is None)
        inputs = (self.found(parent) for each in views for parent in trace.parents(each))
        owners = set().union(*self._owners(found))
        return any(each and owners.intersection(set().union(*self._owners(each))) for each in inputs)

    def since_last_taps(self, trace: Trace) -> list[Node]:
        return trace.walk_back([trace.target], lambda node: node not in self._passed)

    def factor_of(self, node: Node) -> float | None:
        """Returns a number of ranks, or its inverse, if the node has the reference's values times that."""
        factors = (factor for count, _ in self._groups for factor in (count, 1 / count))
        return next((each for each in factors if self._find_whole(node, node.value, each)), None)

    def _owners(self, found: Found) -> list[set[Node]]:
        """Returns, for each of the reference's forwards that has the values, the nodes that have most."""
        by_trace: defaultdict[Trace, Counter[Node]] = defaultdict(Counter)
        for position, count in found.hits.items():
            by_trace[self._trace_of[self._theirs[position]]][self._theirs[position]] = count
        least = max(found.hits.values(), default=0) / 64
        owners = (
            {node for node in hits if hits[node] >= max(least, 0.75 * max(hits.values()))}
            for hits in by_trace.values()
        )
        return list(filter(None, owners))

    def _find_whole(self, node: Node, value: torch.Tensor | None, factor: float) -> Found | None:
        found = None if value is None else self._in_reference.find(as_real(value) / factor)
        return found if found and self._is_enough(node, found.share) else None

    def _found(self, node: Node) -> Found | None:
        if node.value is None:
            return None
        found = self._in_reference.find(node.value)
        if found and found.share < _MIN_SHARE and self._is_scaled(node):
            return self._in_reference.find(as_real(node.value) / self._gradient_scale)
        return found

    def _share_produced(self, theirs: Node) -> float | None:
        found = None if theirs.value is None else self._in_variant.find(theirs.value)
        return found.share if found else None

    def _is_enough(self, node: Node, share: float | None) -> bool:
        floor = self._floor.get(self._trace_of[node], 1)
        is_sampled = node.value is not None and node.value.numel() > MAX_PROBES
        return share is not None and share >= (1 if floor == 1 else floor * (0.96 if is_sampled else 0.99))

    def _nearest_taps(self, trace: Trace) -> list[Node]:
        inputs = {parent for node in self.since_last_taps(trace) for parent in trace.parents(node)}
        return [node for node in trace.nodes.values() if node in inputs and node in self._passed]

    def _lowest(self, trace: Trace, share_of: Callable[[Node], float | None]) -> float:
        shares = map(share_of, self._nearest_taps(trace))
        return min((each for each in shares if each is not None and each >= _MIN_SHARE), default=1)

    def _same_call(self, variant: list[Trace], other_calls: list[Trace]) -> list[Trace]:
        """Micro-batches and guidance branches change a rank's call numbers, so the values decide."""
        if max(Counter((trace.rank, *trace.samples) for trace in variant).values()) == 1:
            return variant
        results = [each.target.value for each in other_calls if each.target.value is not None]
        in_other_calls = ValueIndex(results, self.tolerance)

        def is_same_call(trace: Trace) -> bool:
            found = None if trace.target.value is None else in_other_calls.find(trace.target.value)
            if found and found.share > 0.5:
                return False
            taps = [node for node in trace.nodes.values() if node.taps and node is not trace.target]
            return any(self.share(node) for node in (*taps[-1:], trace.target))

        same_number = [trace for trace in variant if trace.tap == self.reference[0].tap]
        return list(filter(is_same_call, variant)) or same_number or variant

    def _is_scaled(self, node: Node) -> bool:
        return node.is_backward and self._gradient_scale != 1

    def _find_gradient_scale(self) -> None:
        """A correct layout may scale the gradients of all modules by its degree."""
        trace = self.variant[0]
        taps = [node for node in self._nearest_taps(trace) if node.is_backward]
        if not taps or (self.share(taps[-1]) or 0) >= _MIN_SHARE or not (factor := self.factor_of(taps[-1])):
            return
        if self.factor_of(trace.target) == factor:
            # Then that factor is the error, so the search must go back to where it comes from.
            self._passed = {node for node in self._passed if not node.is_backward}
        else:
            self._gradient_scale = factor
            self.found.cache_clear()

    def _is_term_of_sum(self, node: Node) -> bool:
        rank = self._trace_of[node].rank
        if (share := self.share(node)) is None or self._is_enough(node, share):
            return False
        for degree, stride in self._groups:
            first = rank - rank // stride % degree * stride
            terms = [
                each for i in range(degree) if (each := self._value_on(first + i * stride, node)) is not None
            ]
            if len(terms) < degree or all(torch.equal(each, terms[0]) for each in terms):
                continue
            for factor in {1, self._gradient_scale if node.is_backward else 1}:
                if found := self._find_whole(node, torch.stack(terms).sum(0), factor):
                    self._summed.update(*self._owners(found))
                    return True
        return False

    def _value_on(self, rank: int, node: Node) -> torch.Tensor | None:
        """Returns what the same operator gave on another rank, if that has the same shape."""

        def alike(trace: Trace) -> list[Node]:
            nodes = reversed(trace.nodes.values())
            return [each for each in nodes if (each.site(), each.stack) == (node.site(), node.stack)]

        own = self._trace_of[node]
        place = alike(own).index(node)
        for trace in self.variant:
            if (trace.rank, trace.tap) == (rank, own.tap) and place < len(nodes := alike(trace)):
                value = nodes[place].value
                if value is not None and node.value is not None and value.shape == node.value.shape:
                    return as_real(value)
        return None
