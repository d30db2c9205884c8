"""Records every operator and collective of a worker, and saves those that lead to one tap.

Nodes are cheap, so all are kept. Their values are copied to the host, and the oldest are dropped first.
"""

import contextlib
import heapq
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary

from ..tap_key import without_call
from ..worker.channel import Json
from ..worker.tensors import tensors_in
from .stacks import Stacks, last_line_of, shown_path
from .trace import IDENTITY, Kind, Node, Stack, Trace, save_gradient_stop

MAX_KEPT_BYTES = 2 << 30
_MAX_SAVED_NODES = 1500
# A trace reaches back over this many taps on any path. The taps just before the divergence agree by value, but
# may already have rows in the wrong place.
_MAX_TAPS_CROSSED = 4
# Other calls of the tap's module are saved too, because a rank may number its calls differently.
_MAX_BYTES_OF_OTHER_CALLS = 1 << 30
# Their views are PyTorch's own doing, and not a step of the line that calls them.
_RESHAPING_INSIDE = ("linear", "matmul", "__matmul__", "einsum")
_SDPA_ARGUMENTS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
_ATTENTION_INPUTS = {"query": "q", "key": "k", "value": "v", "attn_mask": "mask", "attn_bias": "mask"}


class Tracer:
    def __init__(self, rank: int) -> None:
        self._rank = rank
        # By a tap's name in this process: the names under which the rank compares it.
        self._names: dict[str, list[str]] = {}
        self._request: Json = {}
        self._nodes: list[Node] = []
        self._stacks = Stacks()
        # These give the key of a tensor's node, and that of the latest write to a storage.
        self._made: Any = WeakIdKeyDictionary()
        self._written: Any = WeakIdKeyDictionary()
        self._kept: deque[Node] = deque()
        self._kept_bytes = self._saved_bytes = self._saved_count = 0
        self._stops: set[Stack] = set()
        self._lock = threading.RLock()
        self._is_inside_attention = False
        # The function of torch that was called last.
        self.function = ""

    @contextlib.contextmanager
    def tracing(self, request: Json) -> Iterator[None]:
        """A later request may return what an earlier one computed, so the nodes stay."""
        self._request = request
        self._saved_bytes = self._saved_count = 0
        for node in self._nodes:
            node.is_from_earlier_request = True
        # Compiled code has no operators to trace. The compiler is slow to import, and reads this when it is.
        os.environ["TORCH_COMPILE_DISABLE"] = "1"
        if compiler := sys.modules.get("torch._dynamo"):
            compiler.config.disable = True
        apply = BackwardCFunction.apply

        def traced_apply(context: Any, *gradients: Any) -> Any:
            result = apply(context, *gradients)
            self._on_custom_backward(context._forward_cls.backward, gradients, result)
            return result

        with _Operators(self), _Functions(self), mock.patch.object(BackwardCFunction, "apply", traced_apply):
            yield

    def on_tap(self, own_name: str, tensor: torch.Tensor, ask: Callable[[Json], Json]) -> None:
        if not _has_values(tensor):
            return
        if own_name not in self._names:
            self._names[own_name] = ask({"kind": "compared_names", "name": own_name})["names"]
        wanted = self._request["trace"]
        with self._lock:
            key = self._read(tensor)
            self._keep(self._nodes[key], tensor)
            write = self._written.get(tensor.untyped_storage())
            key = self._source_of_copy(key) if write is not None and self._nodes[write].kind == "given" else key
            self._nodes[key].taps += self._names[own_name]
            if set(self._request["samples"]).isdisjoint(wanted["samples"]):
                return
            for name in self._names[own_name]:
                has_room = name == wanted["tap"] or self._saved_bytes < _MAX_BYTES_OF_OTHER_CALLS
                if has_room and without_call(name) == without_call(wanted["tap"]):
                    self._save(name, key, Path(wanted["folder"]))

    def run_operator(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        stack = self._stacks.current()
        inputs = list(tensors_in((args, kwargs)))
        if self._is_inside_attention or not all(map(_has_values, inputs)):
            return operator(*args, **kwargs)
        schema = operator._schema
        name = schema.name.partition("::")[2]
        named = {**{each.name: value for each, value in zip(schema.arguments, args, strict=False)}, **kwargs}
        kind: Kind = "view" if operator.is_view or name == "_unsafe_view" else "operator"
        kind = "collective" if "c10d" in operator.namespace else kind
        if kind == "view" and self.function in _RESHAPING_INSIDE:
            name = "alias"
        if operator.namespace == "c10d":
            # These schemas do not say that they write to their first argument.
            written = [] if name in ("send", "barrier") else list(tensors_in(args[:1]))
        else:
            changed = (each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write)
            written = list(tensors_in([named.get(each) for each in changed]))
        if operator.namespace == "c10d" and written:
            self.note_gradient_stop(name, inputs)
        # These take only a shape or a dtype from their argument.
        is_new = name.endswith("_like") or name.startswith("new_")
        with self._lock:
            parents = [] if is_new else [self._read(each, kind == "operator") for each in inputs]
            attention = self._attention_of(named) if "scaled_dot_product" in name else None
        result = operator(*args, **kwargs)
        outputs = written or [each for each in tensors_in(result) if _has_values(each)]
        with self._lock:
            for tensor in outputs:
                self._add(Node(name, kind, stack, parents, attention=attention), tensor)
                attention = None
        return result

    def run_attention(self, call: Callable[[], torch.Tensor], named: dict[str, Any]) -> torch.Tensor:
        """Makes one node of it, whichever kernel runs."""
        if (attention := self._attention_of(named)) is None:
            return call()
        self._is_inside_attention = True
        try:
            result = call()
        finally:
            self._is_inside_attention = False
        parents = list(attention["nodes"].values())
        with self._lock:
            self._add(
                Node("attention", "operator", self._stacks.current(), parents, attention=attention), result
            )
        return result

    def note_gradient_stop(self, operator: str, inputs: list[torch.Tensor]) -> None:
        if not torch.is_grad_enabled() or not any(each.requires_grad for each in inputs):
            return
        if (stack := self._stacks.current()) not in self._stops:
            self._stops.add(stack)
            folder = Path(self._request["trace"]["folder"])
            save_gradient_stop(folder, self._rank, Node(operator, "operator", stack, []))

    def _on_custom_backward(self, backward: Any, gradients: tuple[Any, ...], result: object) -> None:
        """One that returns its gradient as it is runs no operator, but may be where an all-reduce is missing."""
        for tensor in tensors_in(result):
            if _has_values(tensor) and any(tensor is each for each in gradients):
                with self._lock:
                    stack = self._stacks.current() + last_line_of(backward)
                    self._add(Node(IDENTITY, "view", stack, [self._read(tensor, False)]), tensor)

    def _attention_of(self, named: dict[str, Any]) -> dict[str, Any] | None:
        tensors = {
            short: named[name] for name, short in _ATTENTION_INPUTS.items() if _has_values(named.get(name))
        }
        if not tensors.keys() >= {"q", "k", "v"} or torch._C._current_autograd_node() is not None:
            return None
        with self._lock:
            nodes = {name: self._read(tensor) for name, tensor in tensors.items()}
            for name, key in nodes.items():
                self._keep(self._nodes[key], tensors[name])
        return {"nodes": nodes, "causal": bool(named.get("is_causal")), "scale": float(named.get("scale") or 0)}

    def _read(self, tensor: torch.Tensor, is_ready: bool = True) -> int:
        """Returns the key of the tensor's node.

        A collective or a kernel outside torch fills its buffer later, so that is copied only once an operator
        reads it.
        """
        key, write = self._made.get(tensor), self._written.get(tensor.untyped_storage())
        if key is None and write is None:
            return self._add(Node("", "given", (), []), tensor)
        if key is None or (write is not None and write > key):
            source = self._nodes[write]
            key = self._add(Node("alias", "view", source.stack, [write]), tensor)
            self._nodes[key].is_backward = source.is_backward
        node = self._nodes[key]
        source = node if write is None else self._nodes[write]
        if is_ready and source.value is None and source.kind != "given":
            self._keep(node, tensor)
        return int(key)

    def _source_of_copy(self, key: int) -> int:
        """A result may have been turned into a NumPy array or a list. Returns `key` if it was not."""
        copy: Any = self._nodes[key].value
        with _disable_current_modes():
            for earlier in reversed(range(key)[-_MAX_SAVED_NODES:]):
                value, kind = self._nodes[earlier].value, self._nodes[earlier].kind
                is_alike = kind != "given" and value is not None and value.numel() == copy.numel()
                if is_alike and torch.equal(value.flatten().to(copy.dtype), copy.flatten()):  # type: ignore[union-attr]
                    return earlier
        return key

    def _add(self, node: Node, tensor: torch.Tensor) -> int:
        key = self._made[tensor] = len(self._nodes)
        self._nodes.append(node)
        node.is_backward = torch._C._current_autograd_node() is not None
        if node.is_backward and not node.stack and node.parents:
            # No line of the forward stands for adding to a parameter's gradient, or for reducing it.
            node.stack = self._nodes[max(node.parents)].stack
        if node.kind == "view":
            node.geometry = (tuple(tensor.shape), tensor.stride(), tensor.storage_offset())
            return key
        self._written[tensor.untyped_storage()] = key
        if node.kind == "operator" and "empty" not in node.operator:
            self._keep(node, tensor)
        return key

    def _keep(self, node: Node, tensor: torch.Tensor) -> None:
        if node.value is not None:
            return
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            node.value = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            self._kept.append(node)
            self._kept_bytes += node.value.nbytes
            while self._kept_bytes > MAX_KEPT_BYTES and len(self._kept) > 1:
                oldest = self._kept.popleft()
                self._kept_bytes -= oldest.value.nbytes if oldest.value is not None else 0
                oldest.value = None

    def _save(self, name: str, target: int, folder: Path) -> None:
        crossed = {target: -1}
        waiting, chosen = [-target], list[int]()
        while waiting and len(chosen) < _MAX_SAVED_NODES:
            chosen.append(key := -heapq.heappop(waiting))
            count = crossed[key] + bool(self._nodes[key].taps)
            for parent in self._nodes[key].parents if count < _MAX_TAPS_CROSSED else ():
                if parent not in crossed:
                    heapq.heappush(waiting, -parent)
                crossed[parent] = min(count, crossed.get(parent, count))
        nodes = {key: self._nodes[key] for key in reversed(chosen)}
        samples: list[int] = self._request["samples"]
        caller: Stack = self._stacks.current()
        file = folder / f"{samples[0]}-{len(samples)}-{self._rank}-{self._saved_count}.pt"
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            Trace(name, self._rank, samples, nodes, caller, self._stacks.lines()).save(file)
        self._saved_count += 1
        self._saved_bytes += file.stat().st_size


class _Operators(TorchDispatchMode):
    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        # A DTensor then runs its local operators and collectives, which come back here.
        if any(hasattr(each, "__tensor_flatten__") for each in types):
            return NotImplemented
        with torch._C.DisableTorchFunction():
            return self._tracer.run_operator(func, args, kwargs or {})


class _Functions(TorchFunctionMode):
    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(
        self, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        given = kwargs or {}
        self._tracer.function = getattr(func, "__name__", "")
        # Autograd and lockstep detach tensors too.
        if func in (torch.Tensor.detach, torch.Tensor.data.__get__) and shown_path(
            sys._getframe(1).f_code.co_filename
        ):
            self._tracer.note_gradient_stop("detach", list(args[:1]))
        if func is not torch._C._nn.scaled_dot_product_attention:
            return func(*args, **given)
        named = {**dict(zip(_SDPA_ARGUMENTS, args, strict=False)), **given}
        return self._tracer.run_attention(lambda: func(*args, **given), named)


def _has_values(tensor: Any) -> bool:
    """False for a wrapper such as a DTensor, and for the fake tensors with which that works out shapes."""
    if not isinstance(tensor, torch.Tensor) or torch._C._dispatch_keys(tensor).has(
        torch._C.DispatchKey.Python
    ):
        return False
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return is_dense and not tensor.is_meta and torch._C._has_storage(tensor)
