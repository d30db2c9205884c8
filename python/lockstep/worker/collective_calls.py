"""Describes each collective, send and receive of this process, just before it starts.

All of them pass through a `c10d` operator, whether they come from torch.distributed, a functional collective,
compiled code or DDP's C++. A kernel on those operators sees nothing else, whereas a dispatch mode would
disable compilation and fast paths.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from .channel import Json
from .tensors import dtype_name, tensors_in

# By operator: its name in torch.distributed, and the collective that its peers must call.
_OPERATORS = {
    "allreduce_": ("all_reduce", "all_reduce"),
    "allreduce_coalesced_": ("all_reduce_coalesced", "all_reduce"),
    "allgather_": ("all_gather", "all_gather"),
    "_allgather_base_": ("all_gather_into_tensor", "all_gather"),
    "allgather_coalesced_": ("all_gather_coalesced", "all_gather"),
    "allgather_into_tensor_coalesced_": ("all_gather_into_tensor", "all_gather"),
    "reduce_scatter_": ("reduce_scatter", "reduce_scatter"),
    "_reduce_scatter_base_": ("reduce_scatter_tensor", "reduce_scatter"),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter_tensor", "reduce_scatter"),
    "alltoall_": ("all_to_all", "all_to_all"),
    "alltoall_base_": ("all_to_all_single", "all_to_all"),
    "broadcast_": ("broadcast", "broadcast"),
    "reduce_": ("reduce", "reduce"),
    "gather_": ("gather", "gather"),
    "scatter_": ("scatter", "scatter"),
    "barrier": ("barrier", "barrier"),
    "monitored_barrier_": ("monitored_barrier", "monitored_barrier"),
    "send": ("send", "transfer"),
    "recv_": ("recv", "transfer"),
    "recv_any_source_": ("recv", "transfer"),
}
# The first setting of these is a rank of the group.
_WITH_PEER = ("broadcast_", "reduce_", "gather_", "scatter_", "send", "recv_")
_KEY = torch._C.DispatchKey.BackendSelect
_MAX_SHAPES = 4

# Kernels are removed when their library is collected.
_libraries: list[torch.library.Library] = []


def watch_collectives(on_call: Callable[[Json], None]) -> None:
    if not dist.is_available():
        return
    library = torch.library.Library("c10d", "IMPL")
    _libraries.append(library)
    _hide_from_compiler()
    for name in _OPERATORS:
        kernel = partial(_kernel, on_call, name, getattr(torch.ops.c10d, name).default)
        library.impl(name, kernel, _KEY.name, with_keyset=True)


def _hide_from_compiler() -> None:
    """After a graph break, dynamo would compile the kernel. Importing it for `disable` takes seconds."""
    frames: Any = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(_kernel.__code__, frames._FrameExecStrategy(skip, skip))
    else:
        frames.skip_code(_kernel.__code__)


def _kernel(
    on_call: Callable[[Json], None], name: str, operator: Any, keys: Any, *arguments: Any, **named: Any
) -> Any:
    compiler = torch._C._dynamo.eval_frame.set_eval_frame(None)
    try:
        with torch._C.DisableTorchFunction():
            # The compiler traces with meta tensors.
            if not keys.has(torch._C.DispatchKey.Meta) and (call := _describe(name, arguments)):
                on_call(call)
            return operator.redispatch(keys.remove(_KEY), *arguments, **named)
    finally:
        torch._C._dynamo.eval_frame.set_eval_frame(compiler)


def _describe(name: str, arguments: Sequence[Any]) -> Json | None:
    """An operator's arguments are its results, its inputs if they are others, its group, and its settings."""
    place = 1 if isinstance(arguments[1], torch.ScriptObject) else 2
    group: Any = dist.ProcessGroup.unbox(arguments[place])
    ranks = list(dist.distributed_c10d._world.pg_group_ranks.get(group, ()))
    if len(ranks) < 2:
        return None
    collective, kind = _OPERATORS[name]
    results, inputs = list(tensors_in(arguments[0])), list(tensors_in(arguments[place - 1]))
    settings = arguments[place + 1 :]
    peer = None
    if name in _WITH_PEER:
        index = settings[1 if name == "reduce_" else 0]
        peer = ranks[index] if 0 <= index < len(ranks) else None
    sizes = "" if "barrier" in name else _shapes(results if name == "scatter_" else inputs)
    if name == "alltoall_base_" and (settings[0] or settings[1]):
        sizes += f" with input splits {settings[1]} and output splits {settings[0]}"
    elif name == "alltoall_" or (name == "alltoall_base_" and _bytes(results) != _bytes(inputs)):
        sizes += f" into {_shapes(results)}"

    match: Json = {"sequence": f"{group.group_name} {ranks}", "members": ranks, "kind": kind}
    if kind == "transfer":
        own = ranks[group.rank()]
        match["members"] = [own] if peer is None else [own, peer] if name == "send" else [peer, own]
        match["sequence"] += f" {name if peer is None else match['members']} tag {settings[-1]}"
        sizes += f" with tag {settings[-1]}" if settings[-1] else ""
    elif peer is not None:
        match["kind"] += f" at {peer}"
    match["sends"], match["receives"] = _traffic(name, results, inputs, settings, len(ranks))
    return {
        "collective": collective,
        "group": _group_label(group),
        "group_ranks": ranks,
        "peer": peer,
        "sizes": sizes,
        "match": match,
    }


def _traffic(
    name: str, results: list[torch.Tensor], inputs: list[torch.Tensor], settings: Sequence[Any], size: int
) -> tuple[int | list[int], int | list[int]]:
    """Returns the bytes for each rank and from each rank. One number stands for all ranks."""

    def each(tensors: list[torch.Tensor]) -> list[int]:
        return [_bytes([tensor]) for tensor in tensors]

    def split(tensor: torch.Tensor, rows: Sequence[int]) -> int | list[int]:
        whole = _bytes([tensor])
        return [whole * count // max(sum(rows), 1) for count in rows] if rows else whole // size

    if "barrier" in name:
        return 0, 0
    if name == "alltoall_base_":
        return split(inputs[0], settings[1]), split(results[0], settings[0])
    is_scattered = "scatter" in name
    own = _bytes(results if is_scattered else inputs)
    sends = each(inputs) if name in ("alltoall_", "reduce_scatter_") else own
    return sends, each(results) if name in ("alltoall_", "allgather_") else own


def _bytes(tensors: list[torch.Tensor]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def _shapes(tensors: list[torch.Tensor]) -> str:
    texts = [f"{dtype_name(tensor.dtype)}{list(tensor.shape)}" for tensor in tensors]
    if len(texts) > 1 and len(set(texts)) == 1:
        return f"{len(texts)} x {texts[0]}"
    return " + ".join(texts[:_MAX_SHAPES]) + (" + ..." if len(texts) > _MAX_SHAPES else "")


def _group_label(group: Any) -> str:
    description: str = group.group_desc
    if description == "default_pg":
        return "world"
    return group.group_name[:8] if description in ("", "undefined") else description
