"""Finds the part of one rank's trace that differs from the reference, and the operator at which it starts."""

import itertools
from collections import Counter
from collections.abc import Callable

import torch

from ..worker.channel import Json
from .agreement import Agreement
from .attention import Attention
from .control import Control
from .trace import Node, Trace
from .value_index import as_real


class Divergence:
    """A value that differs matters only if no later one on its way to the tap agrees again.

    So both sides are searched backwards from the tap. That leaves out what one side only computes in another
    way, such as the scores of an attention that the other side has fused.
    """

    def __init__(self, agreement: Agreement, trace: Trace, control: Control | None, request: Json) -> None:
        self.agreement, self.trace, self.control = agreement, trace, control
        self.wrong = trace.walk_back(trace.with_base(trace.target), lambda node: not self.is_right(node))
        self._unproduced = {
            each: each.walk_back(each.with_base(each.target), lambda node: not agreement.is_produced(node))
            for each in agreement.reference
        }
        # A parameter's gradient is complete only after the last sample.
        of_sample = [each for each in agreement.reference if request["sample"] in each.samples]
        self.reference = (of_sample or agreement.reference)[-1]
        self._lacking = list(filter(self._is_lacking, self._unproduced[self.reference]))
        self._their_sites = {node.site() for each in agreement.reference for node in each.nodes.values()}
        self._their_lines = set(self.reference.lines)
        # The first of the reference's values that the variant never produces. Shards that are too short to
        # be found do not count, if a passing control has them too.
        cleared = {node.site() for node in trace.nodes.values() if self.is_cleared(node)}
        cleared -= {node.site() for node in self.wrong}
        self.never_produced = next((node for node in self._lacking if node.site() not in cleared), None)
        self.has_right_values = agreement.agrees(trace.target) and not agreement.is_term_of_sum(trace.target)
        self.attention = Attention(agreement, trace, self.wrong, self.is_cleared)
        self.differs, position = self._first_difference()
        # Of several ranks, the one that goes wrong first is shown. The others may only inherit its error.
        is_blamed = request["sample"] in trace.samples and trace.rank in request["wrong_ranks"]
        # A rank's values count as wrong even if only another rank's share of them is.
        has_other_values = agreement.has_other_values(self.differs)
        is_own_error = (is_blamed, self._is_source(), has_other_values, bool(self.attention.differences))
        is_unaffected = (self.is_cleared(trace.target), self.has_right_values)
        self.order = (is_unaffected, position, [not each for each in is_own_error])

    def is_cleared(self, node: Node) -> bool:
        return self.control is not None and self.control.is_equal(node)

    def is_right(self, node: Node) -> bool:
        return self.is_cleared(node) or self.agreement.agrees(node)

    def is_own(self, node: Node) -> bool:
        """True for an operator that the reference does not run at that line."""
        return node.site() not in self._their_sites

    def is_own_line(self, node: Node) -> bool:
        return bool(node.stack) and node.stack[-1] not in self._their_lines

    def follows_closely(self) -> set[Node]:
        """Returns the variant's own operators between `differs` and the next that the reference runs too.

        A rank's value may rightly differ from the reference's, as a mean over its shard does. The fault is
        then in the code that combines the ranks' values.
        """
        if self.differs.attention and self.attention.differences:
            return {self.differs}
        return self._descendants(lambda node: node.kind == "view" or self.is_own(node))

    def on_other_branches(self) -> set[Node]:
        """Returns what differs without depending on `differs`, whose own difference may be harmless."""
        later = {node for node in self.wrong[self.wrong.index(self.differs) :] if node.value is not None}
        return later - self._descendants(lambda node: True)

    def _descendants(self, goes_on: Callable[[Node], bool]) -> set[Node]:
        reached = {self.differs}
        for node in self.wrong:
            if goes_on(node) and not reached.isdisjoint(self.trace.parents(node)):
                reached.add(node)
        return reached

    def first_not_finite(self) -> Node | None:
        """Minus infinity does not count, because masks have it."""

        def overflows(node: Node) -> bool:
            values = torch.empty(0) if node.value is None else as_real(node.value)
            return bool((values.isnan() | values.isposinf()).any())

        return next(filter(overflows, self.wrong)) if overflows(self.trace.target) else None

    def _is_source(self) -> bool:
        """True if the rank computes a wrong value before a collective brings it one."""
        before = itertools.takewhile(lambda node: node.kind != "collective", self.wrong)
        computed = [node for node in before if node.kind == "operator" and node.value is not None]
        return bool(computed) if self.control else any(map(self.agreement.has_other_values, computed))

    def _is_lacking(self, theirs: Node) -> bool:
        is_measured = theirs.kind == "operator" and self.agreement.share_produced(theirs) is not None
        is_in_phase = theirs.is_backward or not self.reference.target.is_backward
        return is_measured and is_in_phase and theirs.is_float and not self.agreement.is_produced(theirs)

    def _first_difference(self) -> tuple[Node, int]:
        """Also returns how early its counterpart is in the reference."""
        computed = [node for node in self.wrong if node.kind == "operator" and node.is_float]
        measured = [node for node in computed if self.agreement.found(node) and not self.is_right(node)]
        ours, theirs = Counter(node.site() for node in measured), [node.site() for node in self._lacking]
        # A line that runs more often than in the reference computes parts, such as the blocks of a ring.
        shared = next((node for node in measured if ours[node.site()] <= theirs.count(node.site())), None)
        position = theirs.index(shared.site()) if shared else len(theirs)
        earlier = self.wrong[: self.wrong.index(shared)] if shared else self.wrong
        if self.attention.differences and self.attention.calls[0] in earlier:
            return self.attention.calls[0], position
        if shared is None:
            return _last_computed(self.wrong) or self.trace.target, position
        unproduced = set(self._unproduced[self.reference])
        inputs = self.reference.walk_back([self._lacking[position]], unproduced.__contains__)
        if set(inputs).isdisjoint(self._lacking[:position]):
            return shared, position
        # The reference's value already differs before this line, where the variant runs other code.
        before = self.trace.walk_back([shared], set(self.wrong).__contains__)
        return _last_computed([node for node in before if self.is_own_line(node)]) or shared, position


def _last_computed(nodes: list[Node]) -> Node | None:
    """Returns the node whose value takes the place of the reference's."""
    placed = [node for node in nodes if node.stack and node.kind != "view"]
    computed = [node for node in placed if node.is_float and not node.only_copies]
    return next(reversed(computed or placed), None)
