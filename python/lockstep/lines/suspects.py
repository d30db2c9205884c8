"""Finds the operator at which one rank's trace first differs, and ranks the operators that may be the cause."""

from collections import Counter
from dataclasses import dataclass, field

import torch

from .agreement import Agreement, walk_back
from .attention import INPUTS, Difference, compare_attention
from .control import Control
from .trace import Node, Trace

# The views that choose rows. The others seldom go wrong without an error.
_SELECTING_VIEWS = ("slice", "select", "split", "chunk", "narrow", "unbind", "unfold", "as_strided")
# Scores. A node with a score of 0 or less is not shown.
_MEASURED, _ON_WRONG_INPUT, _ONLY_IN_VARIANT, _MOVES_DATA, _AFTER_DIFFERENCE = 8, 4, 2, 1.5, -2.5


@dataclass
class Suspect:
    node: Node
    score: float
    note: str = ""


@dataclass
class Finding:
    trace: Trace
    differs: Node
    note: str = ""
    agrees: Node | None = None
    # The first of the reference's values that the variant never produces.
    never_produced: Node | None = None
    suspects: list[Suspect] = field(default_factory=list)
    attention: Node | None = None
    attention_differences: list[Difference] = field(default_factory=list)
    # Orders the findings of several ranks: a rank may only inherit another's error.
    position: tuple[float, ...] = ()


class Search:
    def __init__(self, agreement: Agreement, trace: Trace, control: Control | None, sample: int) -> None:
        self._agreement, self._trace, self._control = agreement, trace, control
        # A value that differs only matters if no later one on the way to the tap agrees again.
        self._wrong = walk_back(trace, [trace.target], lambda node: not self._is_right(node))
        unproduced = {
            each: walk_back(each, [each.target], lambda node: not agreement.is_produced(node))
            for each in agreement.reference
        }
        self._reference = max(unproduced, key=lambda each: (each.samples[0] <= sample, each.samples[0]))
        self._unproduced = unproduced
        self._lacking = [node for node in unproduced[self._reference] if self._is_lacking(node)]
        self._their_sites = {node.site() for each in agreement.reference for node in each.nodes.values()}
        self._their_lines = set(self._reference.lines)

    def run(self) -> Finding:
        differs, position = self._first_difference()
        finding = Finding(self._trace, differs, never_produced=next(iter(self._lacking), None))
        is_only_misplaced = self._has_right_values(self._trace.target)
        finding.position = (self._is_unaffected(), is_only_misplaced, position, len(self._wrong))
        self._compare_attention(finding)
        wrong_inputs = self._wrong_inputs(finding)
        before = walk_back(self._trace, [differs], lambda node: node in self._wrong or self._may_move(node))
        misplaced = self._trace_misplaced([differs] if is_only_misplaced else wrong_inputs)
        if wrong_inputs and finding.attention is differs:
            before = [differs]
        candidates = [node for node in self._trace.nodes.values() if node in {*before, *misplaced, *self._wrong}]
        on_path = {*before, *misplaced}
        finding.suspects = [
            self._suspect(node, node in on_path, node in misplaced)
            for node in candidates
            if node is not differs and (node in on_path or not (wrong_inputs and self._is_before(node, differs)))
        ]
        if self._control:
            own = set(self._trace.lines)
            for node in self._control.left_out[:1] + [n for n in self._control.left_out if n.kind == "collective"]:
                is_replaced = any(each not in self._wrong or each.site() != node.site() for each in ())
                note = "only the control runs it" + (" here" if set(node.stack) <= own else "")
                finding.suspects.append(Suspect(node, _MEASURED - 1 - is_replaced, note))
        inputs = {parent for node in on_path for parent in self._trace.parents(node)} - on_path
        right = [node for node in self._trace.nodes.values() if node in inputs and self._is_shown_right(node)]
        finding.agrees = right[-1] if right else None
        finding.note = self._describe(finding, is_only_misplaced)
        return finding

    def _is_right(self, node: Node) -> bool:
        return self._agreement.agrees(node) or (self._control is not None and self._control.is_equal(node))

    def _is_shown_right(self, node: Node) -> bool:
        if node.kind == "given" or not node.stack:
            return False
        if node.value is None:
            return self._control is not None and self._control.is_equal(node)
        return self._is_right(node) and node.value.is_floating_point()

    def _has_right_values(self, node: Node) -> bool:
        return self._agreement.agrees(node) and not self._agreement.is_term_of_sum(node)

    def _is_unaffected(self) -> bool:
        return self._control is not None and self._control.is_equal(self._trace.target)

    def _is_before(self, node: Node, later: Node) -> bool:
        order = list(self._trace.nodes.values())
        return order.index(node) < order.index(later)

    def _is_lacking(self, theirs: Node) -> bool:
        is_measured = theirs.kind == "operator" and self._agreement.share_produced(theirs) is not None
        return is_measured and _is_float(theirs) and not self._agreement.is_produced(theirs)

    def _may_move(self, node: Node) -> bool:
        """Values that agree in any order clear no operator that only moves them."""
        if self._control is not None and self._control.is_equal(node):
            return False
        return self._agreement.only_moves(node)

    def _first_difference(self) -> tuple[Node, float]:
        """Returns the node, and how early its counterpart is in the reference."""
        measured = [node for node in self._wrong if node.kind == "operator" and self._agreement.found(node)]
        ours, theirs = Counter(node.site() for node in measured), Counter(node.site() for node in self._lacking)
        # A line that runs more often than in the reference computes parts, such as the blocks of a ring.
        shared = [node for node in measured if _is_float(node) and ours[node.site()] == theirs[node.site()]]
        shared = [node for node in shared if not self._agreement.agrees(node)]
        if not shared:
            computed = [node for node in self._wrong if node.stack and node.kind != "view"]
            return (computed[-1] if computed else self._trace.target), len(self._lacking)
        position = [node.site() for node in self._lacking].index(shared[0].site())
        before = walk_back(self._trace, shared[:1], lambda node: node in self._wrong)
        own = [node for node in before if node in measured and _is_float(node) and self._is_own(node)]
        inherits = walk_back(self._reference, [self._lacking[position]], lambda node: node in self._unproduced[self._reference])
        # Other code has computed what the reference computes before this line.
        if own and any(node in self._lacking[:position] for node in inherits):
            return own[-1], position
        return shared[0], position

    def _is_own(self, node: Node) -> bool:
        return node.site() not in self._their_sites

    def _compare_attention(self, finding: Finding) -> None:
        ours = [(self._trace, node) for node in self._wrong if node.attention]
        theirs = [(trace, node) for trace, nodes in self._unproduced.items() for node in nodes if node.attention]
        differences = compare_attention(ours, theirs, self._agreement.tolerance)
        if differences is not None:
            finding.attention, finding.attention_differences = ours[0][1], differences

    def _wrong_inputs(self, finding: Finding) -> list[Node]:
        names = {each.argument for each in finding.attention_differences}.intersection(INPUTS)
        # Keys without a mask, or in another order than the values, may be the fault of either.
        names |= {"mask"} if "k" in names else {"k"} if "v" in names else set()
        calls = (node.attention["nodes"] for node in self._wrong if node.attention)
        keys = {call[name] for call in calls for name in names if name in call}
        return [node for key, node in self._trace.nodes.items() if key in keys]

    def _trace_misplaced(self, starts: list[Node]) -> set[Node]:
        """Rows that are in the wrong place keep the right values through every operator that works by row."""
        starts = [node for node in starts if not (self._control and self._control.is_equal(node))]
        reached = walk_back(self._trace, starts, lambda node: node in self._wrong or self._may_move(node))
        while starts and not any(self._is_own(node) and self._can_misplace(node) for node in reached):
            inputs = {parent for node in reached for parent in self._trace.parents(node)}.difference(reached)
            starts = [
                node
                for node in inputs
                if self._agreement.found(node) and not (self._control and self._control.is_equal(node))
            ]
            further = walk_back(self._trace, reached + starts, self._may_move)
            if not starts:
                return set(walk_back(self._trace, reached[-1:], self._may_move))
            reached = further
        return set(reached)

    def _can_misplace(self, node: Node) -> bool:
        return self._agreement.only_moves(node) and node.operator not in ("alias", "detach", "_to_copy", "t")

    def _suspect(self, node: Node, is_before: bool, is_on_wrong_input: bool) -> Suspect:
        if self._control and node in self._control.first_changes and node.stack:
            return Suspect(node, _MEASURED, "the first change from the control")
        if self._is_first_not_finite(node):
            return Suspect(node, _MEASURED, "makes NaN or infinity from finite values")
        if node.is_from_earlier_request and _is_float(node) and node in self._wrong and node.kind == "operator":
            return Suspect(node, _ON_WRONG_INPUT, "ran in an earlier request")
        is_own, moves = self._is_own(node), self._agreement.only_moves(node)
        reshapes = node.kind == "view" and not node.operator.startswith(_SELECTING_VIEWS)
        if (reshapes or not is_before or not (moves or node in self._wrong)) and not is_own:
            return Suspect(node, 0)
        score = 1 + _ONLY_IN_VARIANT * is_own + (not self._their_lines.issuperset(node.stack[-1:]))
        score += _MOVES_DATA * (node.kind == "collective") - 2 * reshapes + _ON_WRONG_INPUT * is_on_wrong_input
        # Masks, lengths and positions are where layouts most often go wrong.
        score += node.value is not None and not _is_float(node)
        return Suspect(node, score + _AFTER_DIFFERENCE * (not is_before))

    def _is_first_not_finite(self, node: Node) -> bool:
        def has_overflow(each: Node) -> bool:
            value = each.value
            return value is not None and _is_float(each) and bool((value.isnan() | (value == torch.inf)).any())

        if not has_overflow(node) or not has_overflow(self._trace.target):
            return False
        return node is next(each for each in self._wrong if has_overflow(each))

    def _describe(self, finding: Finding, is_only_misplaced: bool) -> str:
        agreement, node = self._agreement, finding.differs
        if finding.attention is node:
            return ""
        if node.is_from_earlier_request:
            return "ran in an earlier request"
        if self._is_first_not_finite(node):
            return "makes NaN or infinity from finite values"
        if agreement.is_term_of_sum(node):
            return "right only when summed over the ranks"
        if is_only_misplaced:
            return "its values are the reference's, in some order"
        if factor := agreement.factor_of(node):
            return f"the reference's values times {factor:.4g}"
        inputs = walk_back(self._trace, [node], lambda each: each.kind == "view")
        if any(agreement.is_term_of_sum(parent) for each in inputs for parent in self._trace.parents(each)):
            return "an input is right only when summed over the ranks"
        return ""


def _is_float(node: Node) -> bool:
    return node.value is not None and (node.value.is_floating_point() or node.value.is_complex())
