"""Compares a trace with that of a control: a passing combination with the same layout and batch.

The reference has no counterpart for a rank's own intermediate values, such as a ring's partial results. A
control has, and in the same shapes, so they are compared by position.
"""

import functools
from collections import defaultdict
from dataclasses import replace

from .trace import ALIAS, Node, Stack, Trace
from .value_index import are_close, is_recognisable


class _Side:
    """One of the two traces, as seen from the other."""

    def __init__(self, ours: Trace, theirs: Trace, tolerance: float) -> None:
        self._ours, self._tolerance = ours, tolerance
        self._by_site: defaultdict[object, list[Node]] = defaultdict(list)
        self._by_shape: defaultdict[object, list[Node]] = defaultdict(list)
        for node in theirs.nodes.values():
            self._by_site[node.site()].append(node)
            if node.value is not None:
                self._by_shape[node.value.shape].append(node)
        self.is_equal = functools.cache(self._is_equal)
        # In order, so that no call recurses deeply.
        self._equal = {node for node in ours.nodes.values() if self.is_equal(node)}
        self.changed = ours.walk_back([ours.target], lambda node: node not in self._equal)
        stacks = {node.stack for node in theirs.nodes.values()}
        self._their_calls = {stack[: i + 1] for stack in stacks for i in range(len(stack))}

    def is_shared(self, node: Node) -> bool:
        return any(each.stack == node.stack for each in self._by_site[node.site()])

    def own_call(self, node: Node) -> Stack:
        """Cuts a stack at the first line that the other side does not call from there."""
        calls = (node.stack[: i + 1] for i in range(len(node.stack)))
        return next((each for each in calls if each not in self._their_calls), node.stack)

    def _is_equal(self, node: Node) -> bool:
        if node.kind == "given":
            return True
        same_site = self._by_site[node.site()]
        # A view has a value only on the side that passes it to an attention or a tap.
        alike = [each for each in same_site if each.geometry == node.geometry]
        is_unread = node.kind == "view" and {each.value is None for each in alike} == {True}
        if (value := node.value) is None or is_unread:
            is_same_view = node.operator == ALIAS or bool(alike)
            return (
                node.kind != "collective"
                and is_same_view
                and all(map(self.is_equal, self._ours.parents(node)))
            )
        # A step that wrongly changes nothing equals another line's value, and a mask may do so by chance.
        others = same_site
        if is_recognisable(value) and not self.is_shared(node):
            others = self._by_shape[value.shape]
        return any(
            each.value is not None and are_close(value, each.value, self._tolerance) for each in others
        )


class Control:
    def __init__(self, variant: Trace, control: Trace, tolerance: float) -> None:
        self._variant, self._control = variant, control
        self._ours, self._theirs = _Side(variant, control, tolerance), _Side(control, variant, tolerance)
        self.is_equal, self.runs_too = self._ours.is_equal, self._ours.is_shared

    def first_change(self, among: set[Node]) -> Stack:
        """Returns the place of the first of these nodes that has equal inputs and another result."""
        # The control's trace lacks an earlier request's operators, however right they were.
        for node in (each for each in self._ours.changed if not each.is_from_earlier_request):
            inputs = (each for each in self._variant.parents(node) if not each.is_from_earlier_request)
            is_first = node in among and all(map(self.is_equal, inputs))
            if is_first and node.stack and (node.value is not None or node.kind != "operator"):
                return self._ours.own_call(node)
        return ()

    def left_out(self) -> Node | None:
        """Returns a step that the control takes on the way to the tap, and the variant skips."""
        changed = [node for node in self._ours.changed if node.kind != "view"]
        if any(not self._ours.is_shared(node) for node in changed):
            # The variant runs other code instead.
            return None
        made = {(node.site(), node.stack) for node in changed}
        skipped = [node for node in self._theirs.changed if (node.site(), node.stack) not in made]
        # The first step that takes a value of both sides. Earlier ones only prepare its arguments.
        for node in (each for each in skipped if each.kind != "view" and each.stack):
            inputs = self._control.walk_back([node], lambda each: each.value is None)
            shared = (parent for each in inputs for parent in self._control.parents(each))
            if any(each.is_float and self._theirs.is_equal(each) and each.kind != "given" for each in shared):
                place = self._theirs.own_call(node)
                return None if any(each.stack == place for each in changed) else replace(node, stack=place)
        return None
