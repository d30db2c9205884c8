"""Decides which of a variant's traced values are the reference's, and which of the reference's it produces."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable

import torch

from ..tap_key import without_call
from ..worker.channel import Json
from .trace import Node, Trace
from .value_index import Found, ValueIndex, as_real

# Below this, a tap that passed was aligned in a way that values do not show, such as a sum.
_MIN_SHARE = 0.25


def walk_back(trace: Trace, starts: Iterable[Node], goes_on: Callable[[Node], bool]) -> list[Node]:
    """Returns the starts, and the ancestors reached through nodes that satisfy `goes_on`, in order."""
    waiting = list(starts)
    reached = set(waiting)
    while waiting:
        for parent in trace.parents(waiting.pop()):
            if parent not in reached and parent.kind != "given" and goes_on(parent):
                reached.add(parent)
                waiting.append(parent)
    return [node for node in trace.nodes.values() if node in reached]


def _with_values(traces: list[Trace]) -> list[Node]:
    return [node for trace in traces for node in trace.nodes.values() if node.value is not None]


def _index_of(nodes: list[Node], tolerance: float) -> ValueIndex:
    return ValueIndex([node.value for node in nodes if node.value is not None], tolerance)


class Agreement:
    def __init__(self, reference: list[Trace], variant: list[Trace], request: Json) -> None:
        self.reference = reference
        self.tolerance: float = request["tolerance"]
        self._axes: list[tuple[int, int]] = request["axes"]
        self._passed = set(request["passed"])
        self._theirs = _with_values(reference)
        self._in_reference = _index_of(self._theirs, self.tolerance)
        self.found = functools.cache(self._found)
        self.share_produced = functools.cache(self._share_produced)
        self._gradient_scale = 1.0
        self.variant = self._same_call(variant, request["tap"])
        self._trace_of = {node: trace for trace in reference + variant for node in trace.nodes.values()}
        self._find_gradient_scale()
        ours = _with_values(self.variant)
        scaled = [as_real(each.value) / self._gradient_scale for each in ours if self._is_scaled(each)]  # type: ignore[arg-type]
        self._in_variant = ValueIndex([each.value for each in ours] + scaled, self.tolerance)  # type: ignore[operator, arg-type]
        self._summed: set[Node] = set()
        # Filler rows are only the variant's, and padding only the reference's. The taps that passed show
        # how much of a value may be left over.
        self._floor = {trace: self._lowest(trace, self._share) for trace in self.variant}
        self._floor |= {trace: self._lowest(trace, self.share_produced) for trace in reference}
        self.is_term_of_sum = functools.cache(self._is_term_of_sum)

    def has_passed(self, node: Node) -> bool:
        return node is not self._trace_of[node].target and not self._passed.isdisjoint(node.taps)

    def agrees(self, node: Node) -> bool:
        """True if all of its values are the reference's, in any order, and none of those is missing."""
        if self.has_passed(node):
            return True
        if (found := self.found(node)) is None:
            return False
        is_whole = any(self.is_produced(self._theirs[owner]) for owner in found.owners)
        return (self._is_enough(node, found.share) and is_whole) or self.is_term_of_sum(node)

    def is_produced(self, theirs: Node) -> bool:
        return (
            self.has_passed(theirs)
            or theirs in self._summed
            or self._is_enough(theirs, self.share_produced(theirs))
        )

    def only_moves(self, node: Node) -> bool:
        """True if its inputs already had its values, as for a view, a concatenation or a gather."""
        if node.kind != "operator" or (found := self.found(node)) is None:
            return node.kind in ("view", "collective")
        trace = self._trace_of[node]
        views = walk_back(trace, [node], lambda each: each.value is None)
        inputs = (self.found(parent) for each in views for parent in trace.parents(each))
        return any(each and found.share > 0 and each.owners & found.owners for each in inputs)

    def factor_of(self, node: Node) -> float | None:
        """Returns a number of ranks, or its inverse, if the node is the reference's values times that."""
        counts = sorted({degree for degree, _ in self._axes} | {self._rank_count()} - {1})
        factors = (factor for count in counts for factor in (count, 1 / count))
        return next((each for each in factors if self._is_whole(node, node.value, each)), None)

    def _rank_count(self) -> int:
        return max((degree * stride for degree, stride in self._axes), default=1)

    def _is_whole(self, node: Node, value: torch.Tensor | None, factor: float) -> Found | None:
        found = None if value is None else self._in_reference.find(as_real(value) / factor)
        floor = getattr(self, "_floor", {}).get(self._trace_of[node], 1)
        return found if found and found.share >= 0.99 * floor else None

    def _found(self, node: Node) -> Found | None:
        if node.value is None:
            return None
        found = self._in_reference.find(node.value)
        if found and found.share < _MIN_SHARE and self._is_scaled(node):
            return self._in_reference.find(as_real(node.value) / self._gradient_scale)
        return found

    def _share(self, node: Node) -> float | None:
        return found.share if (found := self.found(node)) else None

    def _share_produced(self, theirs: Node) -> float | None:
        found = None if theirs.value is None else self._in_variant.find(theirs.value)
        return found.share if found else None

    def _is_enough(self, node: Node, share: float | None) -> bool:
        floor = self._floor[self._trace_of[node]]
        # The share of padding is the same in every value, but the share of it that is zero is not.
        return share is not None and share >= (0.9999 if floor > 0.999 else 0.98 * floor)

    def _nearest_taps(self, trace: Trace) -> list[Node]:
        before = walk_back(trace, [trace.target], lambda node: not self._is_tap(trace, node))
        parents = {parent for node in before for parent in trace.parents(node)}
        return [node for node in trace.nodes.values() if node in parents and self._is_tap(trace, node)]

    def _is_tap(self, trace: Trace, node: Node) -> bool:
        return node is not trace.target and not self._passed.isdisjoint(node.taps)

    def _lowest(self, trace: Trace, share_of: Callable[[Node], float | None]) -> float:
        shares = (share_of(node) for node in self._nearest_taps(trace))
        return min((each for each in shares if each is not None and each >= _MIN_SHARE), default=1)

    def _same_call(self, traces: list[Trace], tap: str) -> list[Trace]:
        """Micro-batches and guidance branches change a rank's call numbers, so the values decide."""

        def follows_same_tap(trace: Trace) -> bool:
            taps = [node for node in trace.nodes.values() if node.taps and node is not trace.target]
            passed = {without_call(name) for name in self._passed}
            last = [node for node in taps if any(without_call(name) in passed for name in node.taps)][-1:]
            return any((self._share(node) or 0) > 0 for node in (*last, trace.target))

        if max(Counter((trace.rank, trace.samples[0]) for trace in traces).values()) == 1:
            return traces
        return list(filter(follows_same_tap, traces)) or [each for each in traces if each.tap == tap] or traces

    def _is_scaled(self, node: Node) -> bool:
        return node.is_backward and self._gradient_scale != 1

    def _find_gradient_scale(self) -> None:
        """A correct layout may scale the gradients of all modules by its degree."""
        taps = [node for node in self._nearest_taps(self.variant[0]) if node.is_backward]
        if taps and (self._share(taps[-1]) or 0) < _MIN_SHARE:
            self._gradient_scale = self.factor_of(taps[-1]) or 1
            self.found.cache_clear()

    def _is_term_of_sum(self, node: Node) -> bool:
        trace = self._trace_of[node]
        if node.value is None or (self._share(node) or 0) >= 0.99:
            return False
        for degree, stride in dict.fromkeys([*map(tuple, self._axes), (self._rank_count(), 1)]):
            first = trace.rank - trace.rank // stride % degree * stride
            terms = [self._same_value_on(first + i * stride, node) for i in range(degree)]
            present = [as_real(each) for each in terms if each is not None]
            if len(present) < max(2, degree) or all(torch.equal(each, present[0]) for each in present):
                continue
            total = torch.stack(present).sum(0)
            for factor in {1, self._gradient_scale if node.is_backward else 1}:
                if found := self._is_whole(node, total, factor):
                    self._summed.update(self._theirs[owner] for owner in found.owners)
                    return True
        return False

    def _same_value_on(self, rank: int, node: Node) -> torch.Tensor | None:
        def alike(trace: Trace) -> list[Node]:
            nodes = reversed(trace.nodes.values())
            return [each for each in nodes if (each.site(), each.stack) == (node.site(), node.stack)]

        own = self._trace_of[node]
        place = alike(own).index(node)
        for trace in self.variant:
            if (trace.rank, trace.tap) == (rank, own.tap) and place < len(nodes := alike(trace)):
                value = nodes[place].value
                is_alike = value is not None and node.value is not None and value.shape == node.value.shape
                return value if is_alike else None
        return None
