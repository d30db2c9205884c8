"""The data flow of one worker: which operator made each tensor, and from which others.

Nodes are cheap, so all are kept. Their values are copied to the host, and the oldest are dropped first.
"""

import contextlib
import heapq
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary

from .trace import ALIAS, Node

MAX_KEPT_BYTES = 2 << 30
_MAX_ANCESTORS = 1500
# The taps just before a divergence agree by value, but may already have rows in the wrong place.
_MAX_TAPS_CROSSED = 4


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


def has_values(tensor: object) -> bool:
    """False for a wrapper such as a DTensor, and for the fake tensors with which that works out shapes."""
    if not isinstance(tensor, torch.Tensor):
        return False
    is_wrapper = torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
    if is_wrapper or tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        return False
    return not tensor.is_meta and torch._C._has_storage(tensor)


def geometry_of(tensor: torch.Tensor) -> tuple[object, ...]:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), str(tensor.dtype)


class Graph:
    """A node's key is its position in `nodes`."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        # These give the key of a tensor's node, and that of the latest write to a storage.
        self._made: Any = WeakIdKeyDictionary()
        self._written: Any = WeakIdKeyDictionary()
        # By a node's key: the operators before it that stop gradients, and are not yet known to matter.
        self.stops: dict[int, set[Node]] = {}
        self._kept: deque[Node] = deque()
        self._kept_bytes = 0

    def add(self, node: Node, tensor: torch.Tensor) -> int:
        key = self._made[tensor] = len(self.nodes)
        self.nodes.append(node)
        node.is_backward = torch._C._current_autograd_node() is not None
        if node.is_backward and not node.stack and node.parents:
            # No line of the forward stands for adding to a parameter's gradient, or for reducing it.
            node.stack = self.nodes[max(node.parents)].stack
        if stops := {each for parent in node.parents for each in self.stops.get(parent, ())}:
            self.stops[key] = stops
        if node.kind == "view":
            node.geometry = geometry_of(tensor)
            return key
        self._written[tensor.untyped_storage()] = key
        # A collective, or a kernel outside torch, fills its buffer later.
        if node.kind == "operator" and "empty" not in node.operator:
            self._keep(node, tensor)
        return key

    def read(self, tensor: torch.Tensor, is_complete: bool) -> int:
        """Returns the key of the tensor's node. `is_complete` says that no collective is still filling it."""
        key, write = self._made.get(tensor), self._written.get(tensor.untyped_storage())
        if key is None and write is None:
            return self.add(Node("", "given", (), []), tensor)
        if key is None or (write is not None and write > key):
            key = self.add(Node(ALIAS, "view", self.nodes[write].stack, [write]), tensor)
            self.nodes[key].is_backward = self.nodes[write].is_backward
        source = self.nodes[key if write is None else write]
        if is_complete and source.value is None and source.kind != "given":
            self._keep(self.nodes[key], tensor)
        return int(key)

    def read_with_value(self, tensor: torch.Tensor) -> int:
        key = self.read(tensor, True)
        self._keep(self.nodes[key], tensor)
        return key

    def read_result(self, tensor: torch.Tensor) -> int:
        """A result may be a copy that has been through a NumPy array or a list."""
        key, write = self.read_with_value(tensor), self._written.get(tensor.untyped_storage())
        copy = self.nodes[key].value
        if copy is None or write is None or self.nodes[write].kind != "given":
            return key
        with untraced():
            for earlier in reversed(range(key)[-_MAX_ANCESTORS:]):
                value = None if self.nodes[earlier].kind == "given" else self.nodes[earlier].value
                if value is not None and torch.equal(value.flatten().to(copy.dtype), copy.flatten()):
                    return earlier
        return key

    def ancestors(self, target: int) -> dict[int, Node]:
        """Returns the latest nodes that the target depends on, in order, and then the target."""
        crossed = {target: -1}
        waiting, chosen = [-target], list[int]()
        while waiting and len(chosen) < _MAX_ANCESTORS:
            chosen.append(key := -heapq.heappop(waiting))
            count = crossed[key] + bool(self.nodes[key].taps)
            for parent in self.nodes[key].parents if count < _MAX_TAPS_CROSSED else ():
                if parent not in crossed:
                    heapq.heappush(waiting, -parent)
                crossed[parent] = min(count, crossed.get(parent, count))
        return {key: self.nodes[key] for key in reversed(chosen)}

    def latest(self, target: int) -> dict[int, Node]:
        """Returns the latest nodes of this request up to the target, whether it depends on them or not."""
        keys = range(target)[-_MAX_ANCESTORS:]
        return {key: self.nodes[key] for key in keys if not self.nodes[key].is_from_earlier_request}

    def _keep(self, node: Node, tensor: torch.Tensor) -> None:
        if node.value is not None:
            return
        with untraced():
            node.value = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            self._kept.append(node)
            self._kept_bytes += node.value.nbytes
            while self._kept_bytes > MAX_KEPT_BYTES and len(self._kept) > 1:
                oldest = self._kept.popleft()
                self._kept_bytes -= oldest.value.nbytes if oldest.value is not None else 0
                oldest.value = None
