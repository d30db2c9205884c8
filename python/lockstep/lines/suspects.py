"""Ranks the operators that may have caused a divergence.

Values alone cannot single out the faulty one: a variant's own intermediate values have no counterpart in the
reference, and rows that are in the wrong place still have the right values. So each operator gets a score.
What was measured counts most, then code that only the variant runs, and then the kind of operator.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from .divergence import Divergence
from .trace import ALIAS, IDENTITY, Node, Stack

_MEASURED = 20
_LIKELY = 10
_ON_WRONG_INPUT = 4
_OWN_OPERATOR = 2
_COLLECTIVE = 1.5
_BESIDE = -0.5
_AFTER = -3
_OTHER_PHASE = -3
# The views that choose rows. The others seldom go wrong without raising an error.
_SELECTING_VIEWS = ("slice", "select", "split", "chunk", "narrow", "unbind", "unfold", "as_strided")
_UNCHANGING = (ALIAS, "detach", "clone", "_to_copy", "wait_tensor", "_wrap_tensor_autograd", "lift_fresh")
_MAX_AGREEING = 8
_IS_SUM = "right only when summed over the ranks"


@dataclass(frozen=True)
class Suspect:
    stack: Stack
    score: float
    note: str = ""


class Suspects:
    def __init__(self, divergence: Divergence) -> None:
        self._divergence = divergence
        self._trace, self._agreement = divergence.trace, divergence.agreement
        self._wrong = set(divergence.wrong)
        self._not_finite = divergence.first_not_finite()
        differs, attention = divergence.differs, divergence.attention
        named = {name for each in attention.differences for name in each.arguments}
        # The comparison of an attention's arguments has cleared those that it does not name.
        self._cleared = set(attention.inputs({"q", "k", "v"} - named)) - self._wrong
        wrong_inputs = attention.inputs(named) if differs.attention else []
        self._misplaced = self._moves_before([differs] if divergence.has_right_values else wrong_inputs)
        before = [differs] if wrong_inputs else self._trace.walk_back([differs], self._may_be_wrong)
        # From these operators on, the ranks hold the terms of a sum, or all values have a wrong factor.
        terms = self._trace.walk_back(before, lambda node: node.kind == "view" or self._is_term(node))
        is_summed = any(node.kind == "collective" and not node.only_copies for node in divergence.wrong)
        self._origin_of_sum = None if is_summed else next(filter(self._is_term, terms), None)
        self._terms = set(terms[terms.index(self._origin_of_sum) :] if self._origin_of_sum else ())
        self._factor = self._agreement.factor_of(differs)
        scaled = (node for node in divergence.wrong if self._agreement.factor_of(node) == self._factor)
        self._origin_of_factor = next(scaled) if self._factor else None
        self._before = {*before, *self._misplaced, *self._terms}
        self._beside = divergence.on_other_branches()
        # The wrong values of an earlier request that this one uses or returns.
        current = (node for node in self._wrong if not node.is_from_earlier_request)
        used = {self._trace.target, *(parent for node in current for parent in self._trace.parents(node))}
        self._stale = {node for node in used & self._wrong if node.is_from_earlier_request}

    def ranked(self) -> Iterator[Suspect]:
        """Yields those of the trace in the order in which they ran."""
        candidates = self._before | self._beside | self._stale | self._divergence.follows_closely()
        for node in self._trace.nodes.values():
            if node in candidates and node is not self._divergence.differs:
                yield Suspect(node.stack, *self._score(node))
        if control := self._divergence.control:
            first = control.first_change(candidates | self._wrong)
            yield Suspect(first, _MEASURED, "the first change from the control")
            if skipped := control.left_out():
                step = "this step in the backward" if skipped.is_backward else "this step"
                yield Suspect(skipped.stack, _MEASURED, f"only the control runs {step}")

    def agreeing(self) -> list[Node]:
        """Returns the last operators before the suspects that gave right values, the latest first."""
        inputs = {parent for node in self._before for parent in self._trace.parents(node)} - self._before
        earlier = reversed(self._trace.walk_back(inputs, lambda node: True))
        computed = (node for node in earlier if node.is_float and node.stack and self._agreement.found(node))
        # A copy would agree, but says nothing about the code before it.
        new = (node for node in computed if not self._agreement.only_moves(node))
        # A line may be right in one block and wrong in the next, or call other code that is wrong.
        wrong_lines = {line for node in self._wrong if node.kind != "view" for line in node.stack}
        right = (
            node for node in new if node.stack[-1] not in wrong_lines and self._divergence.is_right(node)
        )
        return list(itertools.islice(right, _MAX_AGREEING))

    def note_on_difference(self) -> str:
        agreement, node = self._agreement, self._divergence.differs
        if node.is_from_earlier_request:
            return "ran in an earlier request"
        if node is self._not_finite:
            return "the first NaN or infinity"
        if agreement.is_term_of_sum(node):
            return _IS_SUM
        if self._divergence.has_right_values:
            return "has the reference's values, in some order"
        if self._factor:
            return f"has the reference's values times {self._factor:.4g}"
        return ""

    def _may_be_wrong(self, node: Node) -> bool:
        """Values that agree in any order do not clear an operator that only moves them."""
        is_cleared = node in self._cleared or self._divergence.is_cleared(node)
        if node in self._wrong or is_cleared:
            return node in self._wrong
        # Nor one that gives other rows than in the control.
        control = self._divergence.control
        return self._agreement.only_moves(node) or (control is not None and control.runs_too(node))

    def _is_term(self, node: Node) -> bool:
        return node.kind == "operator" and self._agreement.is_term_of_sum(node)

    def _moves_before(self, starts: list[Node]) -> set[Node]:
        """Misplaced rows keep their values through operators that work by row, so this looks past those."""
        is_cleared, trace = self._divergence.is_cleared, self._trace
        nearest = reached = trace.walk_back(
            [node for node in starts if not is_cleared(node)], self._may_be_wrong
        )
        while not any(map(self._is_own_move, reached)):
            inputs = {parent for node in reached for parent in trace.parents(node)}.difference(reached)
            if not (
                further := [node for node in inputs if self._agreement.found(node) and not is_cleared(node)]
            ):
                return set(nearest)
            reached = trace.walk_back(reached + further, self._may_be_wrong)
        return set(reached)

    def _is_own_move(self, node: Node) -> bool:
        is_move = self._agreement.only_moves(node) and not _only_reshapes(node)
        return is_move and self._divergence.is_own(node)

    def _score(self, node: Node) -> tuple[float, str]:
        divergence = self._divergence
        if node is self._not_finite:
            return _MEASURED, "the first NaN or infinity"
        if node is self._origin_of_sum:
            return _LIKELY, _IS_SUM
        if node is self._origin_of_factor:
            return _LIKELY, f"the first value that is the reference's times {self._factor:.4g}"
        if node.operator == IDENTITY and node in self._terms:
            return _LIKELY, "returns its gradient unchanged"
        if node in self._stale:
            return _LIKELY, "ran in an earlier request"
        is_own, is_before = divergence.is_own(node), node in self._before
        # A backward reshapes as its forward did, which agrees.
        changes_nothing = node.operator in _UNCHANGING or (
            node.is_backward and not is_own and _only_reshapes(node)
        )
        is_buffer = "empty" in node.operator and node.value is None
        if changes_nothing or is_buffer or not (node in self._wrong or self._agreement.only_moves(node)):
            return 0, ""
        score = (
            1
            + _OWN_OPERATOR * is_own
            + divergence.is_own_line(node)
            - 0.9 * _only_reshapes(node) * (1 + is_own)
        )
        score += _COLLECTIVE * (node.kind == "collective") + _ON_WRONG_INPUT * (node in self._misplaced)
        # Masks, lengths and positions are where layouts most often go wrong.
        score += node.value is not None and not node.is_float
        # The forward agrees, if a gradient is the first tap that does not.
        is_in_phase = node.is_backward == divergence.differs.is_backward and not node.is_from_earlier_request
        place = 0 if is_before else _BESIDE if node in self._beside else _AFTER
        return score + place + _OTHER_PHASE * (not is_in_phase), ""


def _only_reshapes(node: Node) -> bool:
    return node.operator in _UNCHANGING or (
        node.kind == "view" and not node.operator.startswith(_SELECTING_VIEWS)
    )
