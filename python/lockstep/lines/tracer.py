"""Intercepts every operator and collective of a worker, and saves those that lead to one tap."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ..tap_key import without_call
from ..worker.channel import Json
from ..worker.tensors import tensors_in
from .graph import Graph, geometry_of, has_values, untraced
from .stacks import Stacks, last_line_of, shown_path
from .trace import ALIAS, IDENTITY, Kind, Node, Stack, Trace, save_gradient_stop

# Other calls of the tap's module are saved too, because a rank may number its calls differently.
_MAX_BYTES_OF_OTHER_CALLS = 1 << 30
# Their views are PyTorch's own doing, and not a step of the line that calls them.
_RESHAPING_INSIDE = ("linear", "matmul", "__matmul__", "einsum")
_SDPA_ARGUMENTS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
_ATTENTION_INPUTS = {"query": "q", "key": "k", "value": "v", "attn_mask": "mask", "attn_bias": "mask"}
_DETACHING = (torch.Tensor.detach, vars(torch._C.TensorBase)["data"].__get__)


class Tracer:
    def __init__(self, rank: int) -> None:
        self._rank = rank
        self._request: Json = {}
        self._graph = Graph()
        self._stacks = Stacks()
        # By a tap's name in this process: the names under which the rank compares it.
        self._names: dict[str, list[str]] = {}
        self._saved_bytes = self._saved_count = 0
        self._stops: set[Stack] = set()
        # A backward on a GPU runs in another thread.
        self._lock = threading.RLock()
        # The function of torch that was called last.
        self._function = ""
        self._is_inside_attention = False

    @contextlib.contextmanager
    def tracing(self, request: Json) -> Iterator[None]:
        """A later request may return what an earlier one computed, so the graph stays."""
        self._request = request
        self._saved_bytes = self._saved_count = 0
        for node in self._graph.nodes:
            node.is_from_earlier_request = True
        # Compiled code has no operators to trace. This switch, new in 2.6, stays on until the worker ends.
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            torch.compiler.set_stance("force_eager")
        apply: Callable[..., Any] = BackwardCFunction.apply

        def traced_apply(context: Any, *gradients: Any) -> Any:
            result = apply(context, *gradients)
            self._on_custom_backward(context._forward_cls.backward, gradients, result)
            return result

        with _Operators(self), _Functions(self), mock.patch.object(BackwardCFunction, "apply", traced_apply):
            yield

    def on_tap(self, own_name: str, tensor: torch.Tensor, ask: Callable[[Json], Json]) -> None:
        if not has_values(tensor):
            return
        if own_name not in self._names:
            self._names[own_name] = ask({"kind": "compared_names", "name": own_name})["names"]
        wanted = self._request["trace"]
        with self._lock:
            key = self._graph.read_result(tensor)
            self._graph.nodes[key].taps += self._names[own_name]
            self._save_stops([key])
            if set(self._request["samples"]).isdisjoint(wanted["samples"]):
                return
            for name in self._names[own_name]:
                has_room = name == wanted["tap"] or self._saved_bytes < _MAX_BYTES_OF_OTHER_CALLS
                if has_room and without_call(name) == without_call(wanted["tap"]):
                    self._save(name, key, Path(wanted["folder"]))

    def run_operator(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        stack, inputs = self._stacks.current(), list(tensors_in((args, kwargs)))
        if self._is_inside_attention or not all(map(has_values, inputs)):
            return operator(*args, **kwargs)
        schema = operator._schema
        name = schema.name.partition("::")[2]
        named = {**{each.name: value for each, value in zip(schema.arguments, args, strict=False)}, **kwargs}
        kind: Kind = "view" if operator.is_view or name == "_unsafe_view" else "operator"
        kind = "collective" if "c10d" in operator.namespace else kind
        written = _written_by(operator, name, named)
        # These take only a shape or a dtype from their argument.
        is_new = name.endswith("_like") or name.startswith("new_")
        with self._lock:
            parents = [] if is_new else [self._graph.read(each, kind == "operator") for each in inputs]
            attention = self._attention_of(named) if "scaled_dot_product" in name else None
            if _needs_gradient(inputs):
                self._save_stops(parents)
        result = operator(*args, **kwargs)
        with self._lock:
            for tensor in written or filter(has_values, tensors_in(result)):
                is_alias = kind == "view" and (
                    self._function in _RESHAPING_INSIDE or geometry_of(tensor) == geometry_of(inputs[0])
                )
                node = Node(ALIAS if is_alias else name, kind, stack, parents, attention=attention)
                self._graph.add(node, tensor)
                attention = None
        if operator.namespace == "c10d" and _needs_gradient(inputs):
            self._note_stop(name, written)
        return result

    def run_function(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], caller: str) -> Any:
        self._function = getattr(function, "__name__", "")
        # Autograd and lockstep detach tensors too.
        if function in _DETACHING and shown_path(caller) and _needs_gradient(args[:1]):
            result = function(*args, **kwargs)
            self._note_stop("detach", [result.to_local() if hasattr(result, "to_local") else result])
            return result
        if function is torch.Tensor.numpy and has_values(args[0]):
            # What becomes of an array is not traced.
            with self._lock:
                self._save_stops([self._graph.read(args[0], False)])
        is_attention = function is torch._C._nn.scaled_dot_product_attention
        named = {**dict(zip(_SDPA_ARGUMENTS, args, strict=False)), **kwargs} if is_attention else {}
        if (attention := self._attention_of(named)) is None:
            return function(*args, **kwargs)
        # It is one node, whichever kernel runs.
        self._is_inside_attention = True
        try:
            result = function(*args, **kwargs)
        finally:
            self._is_inside_attention = False
        parents = list(attention["nodes"].values())
        node = Node("attention", "operator", self._stacks.current(), parents, attention=attention)
        with self._lock:
            self._graph.add(node, result)
        return result

    def _attention_of(self, named: dict[str, Any]) -> dict[str, Any] | None:
        given = {
            short: named[name] for name, short in _ATTENTION_INPUTS.items() if has_values(named.get(name))
        }
        if not given.keys() >= {"q", "k", "v"} or torch._C._current_autograd_node() is not None:
            return None
        with self._lock:
            nodes = {name: self._graph.read_with_value(tensor) for name, tensor in given.items()}
        scale = float(named.get("scale") or given["q"].shape[-1] ** -0.5)
        return {"nodes": nodes, "causal": bool(named.get("is_causal")), "scale": scale}

    def _note_stop(self, operator: str, results: list[torch.Tensor]) -> None:
        stop = Node(operator, "operator", self._stacks.current(), [])
        with self._lock:
            for tensor in filter(has_values, results):
                self._graph.stops.setdefault(self._graph.read(tensor, False), set()).add(stop)

    def _save_stops(self, keys: list[int]) -> None:
        """For values that the model goes on to use. One that is detached only to be logged does no harm."""
        for stop in (each for key in keys for each in self._graph.stops.pop(key, ())):
            if stop.stack not in self._stops:
                self._stops.add(stop.stack)
                save_gradient_stop(Path(self._request["trace"]["folder"]), self._rank, stop)

    def _on_custom_backward(self, backward: Any, gradients: tuple[Any, ...], result: object) -> None:
        """One that returns its gradient as it is runs no operator, but may lack an all-reduce."""
        for tensor in tensors_in(result):
            if has_values(tensor) and any(tensor is each for each in gradients):
                with self._lock:
                    stack = self._stacks.current() + last_line_of(backward)
                    self._graph.add(Node(IDENTITY, "view", stack, [self._graph.read(tensor, False)]), tensor)

    def _save(self, name: str, target: int, folder: Path) -> None:
        samples, nodes = self._request["samples"], self._graph.ancestors(target)
        # A fault may use a value that the control computes too, but for another purpose.
        if self._request["trace"]["is_control"]:
            nodes = dict(sorted((self._graph.latest(target) | nodes).items()))
        trace = Trace(name, self._rank, samples, nodes, self._stacks.current(), self._stacks.lines())
        file = folder / f"{samples[0]}-{len(samples)}-{self._rank}-{self._saved_count}.pt"
        with untraced():
            trace.save(file)
        self._saved_count += 1
        self._saved_bytes += file.stat().st_size


def _needs_gradient(tensors: Iterable[torch.Tensor]) -> bool:
    return torch.is_grad_enabled() and any(each.requires_grad for each in tensors)


def _written_by(operator: Any, name: str, named: dict[str, Any]) -> list[torch.Tensor]:
    arguments = operator._schema.arguments
    if operator.namespace == "c10d":
        # These schemas do not say that they write to their first argument.
        changed = [] if name in ("send", "barrier") else arguments[:1]
    else:
        changed = [each for each in arguments if each.alias_info and each.alias_info.is_write]
    return list(tensors_in([named.get(each.name) for each in changed]))


class _Operators(TorchDispatchMode):
    def __init__(self, tracer: Tracer) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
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
        return self._tracer.run_function(func, args, kwargs or {}, sys._getframe(1).f_code.co_filename)
