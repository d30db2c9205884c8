"""A trace: the operators that one tap of one rank was computed from. It exists only during `explain`."""

import dataclasses
import json
from collections.abc import Callable, Iterable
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
# The operator of a view that its line did not ask for, or that changes nothing.
ALIAS = "alias"
# The operator of a custom backward that returns the gradient that it was given.
IDENTITY = "identity"
_COPYING = {
    "cat",
    "stack",
    "clone",
    "copy",
    "_to_copy",
    "index",
    "index_select",
    "constant_pad_nd",
    "roll",
    "flip",
}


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

    @property
    def is_float(self) -> bool:
        return self.value is not None and (self.value.is_floating_point() or self.value.is_complex())

    @property
    def only_copies(self) -> bool:
        if self.kind == "collective":
            return "reduce" not in self.operator
        return self.kind != "operator" or self.operator.rstrip("_") in _COPYING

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

    def walk_back(self, starts: Iterable[Node], goes_on: Callable[[Node], bool]) -> list[Node]:
        """Returns the starts, and their ancestors through nodes that satisfy `goes_on`, in order."""
        waiting = list(starts)
        reached = set(waiting)
        while waiting:
            for parent in self.parents(waiting.pop()):
                if parent not in reached and parent.kind != "given" and goes_on(parent):
                    reached.add(parent)
                    waiting.append(parent)
        return [node for node in self.nodes.values() if node in reached]

    def with_base(self, node: Node) -> list[Node]:
        """Returns the node, and if it is a view of a whole tensor, the nodes back to that tensor's."""
        chain = [node]
        while (
            chain[-1].kind == "view" and (parents := self.parents(chain[-1])) and parents[0].kind != "given"
        ):
            chain.append(parents[0])
        sizes = {each.value.numel() for each in chain if each.value is not None}
        return chain if len(sizes) <= 1 else [node]

    def nodes_of_taps(self, names: Iterable[str]) -> set[Node]:
        """Leaves out the trace's own tap, and those of earlier requests."""
        wanted = set(names)
        tapped = (node for node in self.nodes.values() if not wanted.isdisjoint(node.taps))
        nodes = {each for node in tapped for each in self.with_base(node) if not each.is_from_earlier_request}
        return nodes.difference(self.with_base(self.target))

    def save(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.save({**vars(self), "nodes": {key: vars(node) for key, node in self.nodes.items()}}, file)

    @staticmethod
    def load(file: Path) -> "Trace":
        trace = Trace(**torch.load(file, mmap=True, weights_only=True))
        stored: dict[int, Any] = trace.nodes
        return dataclasses.replace(trace, nodes={key: Node(**node) for key, node in stored.items()})


def load_traces(folder: Path) -> list[Trace]:
    """Returns them by sample, rank and call."""
    files = sorted(folder.glob("*.pt"), key=lambda file: list(map(int, file.stem.split("-"))))
    return list(map(Trace.load, files))


def save_gradient_stop(folder: Path, rank: int, node: Node) -> None:
    """Records an operator that passes no gradient back. No trace has it if a gradient is missing for that."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"{rank}.stops").open("a") as file:
        print(json.dumps([node.operator, node.stack]), file=file)


def load_gradient_stops(folder: Path) -> list[Node]:
    lines = (line for file in sorted(folder.glob("*.stops")) for line in file.read_text().splitlines())
    stops = map(json.loads, dict.fromkeys(lines))
    return [Node(operator, "operator", tuple(map(tuple, stack)), []) for operator, stack in stops]
