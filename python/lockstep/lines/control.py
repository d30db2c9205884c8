"""Compares a trace with that of a control: a passing combination with the same layout and batch.

The reference has no counterpart for a rank's own intermediate values, such as a ring's partial results. A
control has, and in the same shapes, so they are compared by position.
"""

import functools
from collections import defaultdict

from .agreement import walk_back
from .trace import Node, Trace
from .value_index import are_close, is_recognisable


class _Equality:
    def __init__(self, ours: Trace, theirs: Trace, tolerance: float) -> None:
        self._ours, self._tolerance = ours, tolerance
        self.by_site: defaultdict[object, list[Node]] = defaultdict(list)
        self._by_shape: defaultdict[object, list[Node]] = defaultdict(list)
        for node in theirs.nodes.values():
            self.by_site[node.site()].append(node)
            if node.value is not None:
                self._by_shape[node.value.shape].append(node)
        self.holds = functools.cache(self._holds)

    def _holds(self, node: Node) -> bool:
        if node.kind == "given":
            return True
        if (value := node.value) is not None:
            # A mask or a constant may equal another one by chance.
            others = self._by_shape[value.shape] if is_recognisable(value) else self.by_site[node.site()]
            return any(each.value is not None and are_close(value, each.value, self._tolerance) for each in others)
        is_same_view = any(each.geometry == node.geometry for each in self.by_site[node.site()])
        return node.kind != "collective" and is_same_view and all(map(self.holds, self._ours.parents(node)))


class Control:
    def __init__(self, variant: Trace, control: Trace, tolerance: float) -> None:
        ours, theirs = _Equality(variant, control, tolerance), _Equality(control, variant, tolerance)
        self.is_equal = ours.holds
        changed = walk_back(variant, [variant.target], lambda node: not ours.holds(node))
        lacking = walk_back(control, [control.target], lambda node: not theirs.holds(node))
        first = [node for node in changed if all(map(ours.holds, variant.parents(node)))]
        # The two may also differ by design, so a change counts only where they run the same code.
        shared = [node for node in changed if node.stack and ours.by_site[node.site()]]
        inputs = {parent for node in shared for parent in variant.parents(node)}
        added = walk_back(variant, inputs, lambda node: not ours.holds(node) and not ours.by_site[node.site()])
        self.first_changes = [node for node in first if node in shared or node in added]
        # Its operators that the variant leaves out on the way to the tap.
        sites = {(node.site(), node.stack) for node in changed}
        self.left_out = [
            node for node in lacking if node.kind != "view" and (node.site(), node.stack) not in sites
        ]
