"""A trace: the operators that one tap of one rank was computed from. It exists only during `explain`."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch

# A file and a line number.
Line = tuple[str, int]
# Outermost first, without the frames of torch, of Python and of lockstep.
Stack = tuple[Line, ...]
# `given` is a tensor that no traced operator made, such as a weight or an input. A `view` has no values of
# its own, and is described by its `geometry`.
Kind = Literal["given", "view", "operator", "collective"]


@dataclass(eq=False)
class Node:
    """One tensor that an operator returned or wrote to."""

    operator: str
    kind: Kind
    stack: Stack
    # The keys of the nodes that it was computed from.
    parents: list[int]
    # None if it was dropped to save memory, or was never read.
    value: torch.Tensor | None = None
    geometry: tuple[Any, ...] = ()
    is_backward: bool = False
    is_from_earlier_request: bool = False
    taps: list[str] = field(default_factory=list)
    # For an attention call: its arguments, and the keys of their nodes under "nodes".
    attention: dict[str, Any] | None = None

    def site(self) -> tuple[str, bool, Stack]:
        """The same for two nodes that the same code made, whoever called it."""
        return self.operator, self.is_backward, self.stack[-1:]


@dataclass(eq=False)
class Trace:
    tap: str
    rank: int
    samples: list[int]
    # In the order in which they ran. The last one is the tap.
    nodes: dict[int, Node]
    # Where the tap's module was called.
    caller: Stack
    # Every line at which the rank has run an operator.
    lines: list[Line]

    @property
    def target(self) -> Node:
        return self.nodes[next(reversed(self.nodes))]

    def parents(self, node: Node) -> list[Node]:
        return [self.nodes[key] for key in node.parents if key in self.nodes]

    def save(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.save({**vars(self), "nodes": {key: vars(node) for key, node in self.nodes.items()}}, file)

    @staticmethod
    def load(file: Path) -> "Trace":
        trace = Trace(**torch.load(file, mmap=True, weights_only=True))
        stored: dict[int, Any] = trace.nodes
        return dataclasses.replace(trace, nodes={key: Node(**node) for key, node in stored.items()})
