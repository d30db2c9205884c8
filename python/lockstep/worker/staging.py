"""Runs torch.distributed's operators on GPU tensors through host memory, for ranks that share a GPU.

NCCL refuses such ranks, so they use Gloo. But Gloo reads a GPU's pointer as the host's in several operators,
and lacks others that code written for NCCL calls. These kernels replace the `c10d` operators, which callers
in Python and in C++ both reach. A collective is complete when it returns. A send or receive is not, because
the ranks of a ring all start with the same one.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from .tensors import tensors_in

Tensors = Sequence[torch.Tensor]

# Kernels are removed when their library is collected.
_libraries: list[torch.library.Library] = []


def stage_through_host(dispatch_key: str = "CUDA") -> None:
    """With the key "BackendSelect", tensors on the CPU are staged too."""
    library = torch.library.Library("c10d", "IMPL")
    _libraries.append(library)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns that its kernels are replaced.
        for name, function in _OPERATORS.items():
            library.impl(name, partial(_kernel, function, getattr(torch.ops.c10d, name)), dispatch_key)
    # Older releases batch the sends of GPU tensors with these, whatever the back end. Gloo has neither.
    earlier: set[_Transfer] = set()
    groups: Any = dist.ProcessGroup
    groups._start_coalescing = lambda *_: earlier.update(_pending)
    groups._end_coalescing = lambda *_: _batch_since(earlier)


class _Ranks:
    """The ranks of one process group, with the two collectives that all others are made of."""

    def __init__(self, boxed: Any) -> None:
        self._boxed = boxed
        group: Any = dist.ProcessGroup.unbox(boxed)
        self.gloo = group._get_backend(torch.device("cpu"))
        self.own: int = group.rank()
        self.size: int = group.size()

    def exchange(self, receives: Tensors, sends: Tensors) -> None:
        """Takes a tensor from each rank and one for each rank. As bytes, they may have any dtype and size."""
        sizes = [each.nbytes for each in receives]
        received = _host_bytes(sum(sizes))
        sent = torch.cat([_bytes_of(each) for each in sends])
        self.gloo.alltoall_base(received, sent, sizes, [each.nbytes for each in sends]).wait()
        for tensor, part in zip(receives, received.split(sizes), strict=True):
            _fill(tensor, part)

    def reduced(self, tensor: torch.Tensor, operation: Any) -> torch.Tensor:
        total = tensor.to("cpu", copy=True)
        on_host = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
        try:
            all_reduce = torch.ops.c10d.allreduce_.default
            _, work = all_reduce.redispatch(on_host, [total], self._boxed, operation, None, timeout=-1)
            dist.Work.unbox(work).wait()
        except RuntimeError as error:
            # Older releases cannot average, nor tell Python which operation this is.
            if "ReduceOp.AVG" not in str(error):
                raise
            self.gloo.allreduce([total]).wait()
            total /= self.size
        return total

    def parts_of(self, whole: torch.Tensor, rows: Sequence[int] = ()) -> Tensors:
        """Returns a view for each rank. They are of equal size unless `rows` gives the sizes."""
        return whole.split(list(rows)) if rows else whole.view(self.size, whole.numel() // self.size).unbind()

    def only(self, rank: int, tensor: torch.Tensor) -> Tensors:
        return [tensor if each == rank else _host_bytes(0) for each in range(self.size)]

    def none(self) -> Tensors:
        return [_host_bytes(0)] * self.size


class _Transfer(dist.Work):
    """Sends and receives that have started. Waiting copies what arrived to the GPU."""

    def __init__(self, works: Sequence[Any], finish: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self._works, self._finish = works, finish
        _pending.add(self)

    def wait(self, timeout: timedelta = timedelta(0)) -> bool:
        # Gloo would wait for another message.
        if self in _pending:
            for work in self._works:
                work.wait(timeout)
            with _unobserved():
                self._finish()
            _pending.discard(self)
        return True

    def is_completed(self) -> bool:
        return self not in _pending

    def _source_rank(self) -> int:
        rank: int = self._works[0]._source_rank()
        return rank


# A caller in C++ does not keep the Python object alive, and Gloo cancels a send that nothing refers to.
_pending: set[_Transfer] = set()


def _batch_since(earlier: set[_Transfer]) -> _Transfer:
    batch = _Transfer(list(_pending - earlier))
    earlier.clear()
    return batch


def _kernel(function: Callable[..., _Transfer | None], operator: Any, *arguments: Any) -> Any:
    """An operator's arguments are its tensors, its group, and its settings. The first tensors are results."""
    place = next(index for index, each in enumerate(arguments) if isinstance(each, torch.ScriptObject))
    with _unobserved():
        work: Any = function(_Ranks(arguments[place]), *arguments[:place], *arguments[place + 1 :])
    if work is None:
        future: torch.futures.Future[Tensors] = torch.futures.Future()
        future.set_result(list(tensors_in(arguments[0])))
        work = torch._C._distributed_c10d._create_work_from_future(future)  # type: ignore[attr-defined]
    return (arguments[0], work.boxed()) if len(operator.default._schema.returns) == 2 else work.boxed()


@contextlib.contextmanager
def _unobserved() -> Iterator[None]:
    """As in a real collective, neither autograd nor a function mode sees the copies."""
    with (
        torch._C.DisableTorchFunction(),
        torch.inference_mode(),
        torch._C._AutoDispatchBelowADInplaceOrView(),
    ):
        yield


def _host_bytes(count: int) -> torch.Tensor:
    return torch.empty(count, dtype=torch.uint8, device="cpu")


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    data = _host_bytes(tensor.nbytes)
    if tensor.numel():
        data.view(tensor.dtype).view(tensor.shape).copy_(tensor)
    return data


def _fill(tensor: torch.Tensor, data: torch.Tensor) -> None:
    if tensor.numel():
        tensor.copy_(data.view(tensor.dtype).view(tensor.shape))


def _broadcast(ranks: _Ranks, tensors: Tensors, root: int, *_: Any) -> None:
    _scatter(ranks, tensors, [[tensors[0]] * ranks.size], root)


def _scatter(ranks: _Ranks, outputs: Tensors, inputs: Sequence[Tensors], root: int, *_: Any) -> None:
    ranks.exchange(ranks.only(root, outputs[0]), inputs[0] if ranks.own == root else ranks.none())


def _gather(ranks: _Ranks, outputs: Sequence[Tensors], inputs: Tensors, root: int, *_: Any) -> None:
    ranks.exchange(outputs[0] if ranks.own == root else ranks.none(), ranks.only(root, inputs[0]))


def _all_gather(ranks: _Ranks, outputs: Sequence[Tensors], inputs: Tensors, *_: Any) -> None:
    for parts, own in zip(outputs, inputs, strict=True):
        ranks.exchange(parts, [own.cpu()] * ranks.size)


def _all_gather_into(ranks: _Ranks, outputs: Tensors, inputs: Tensors, *_: Any) -> None:
    _all_gather(ranks, [ranks.parts_of(whole) for whole in outputs], inputs)


def _all_to_all(
    ranks: _Ranks, output: torch.Tensor, given: torch.Tensor, output_rows: list[int], rows: list[int], *_: Any
) -> None:
    ranks.exchange(ranks.parts_of(output, output_rows), ranks.parts_of(given, rows))


def _all_reduce(ranks: _Ranks, tensors: Tensors, operation: Any, *_: Any) -> None:
    for tensor in tensors:
        tensor.copy_(ranks.reduced(tensor, operation))


def _reduce(ranks: _Ranks, tensors: Tensors, operation: Any, root: int, *_: Any) -> None:
    total = ranks.reduced(tensors[0], operation)
    if ranks.own == root:
        tensors[0].copy_(total)


def _reduce_scatter(
    ranks: _Ranks, outputs: Tensors, inputs: Sequence[Tensors], operation: Any, *_: Any
) -> None:
    for output, parts in zip(outputs, inputs, strict=True):
        total = ranks.reduced(torch.cat([part.cpu().flatten() for part in parts]), operation)
        output.copy_(total.split([part.numel() for part in parts])[ranks.own].view(output.shape))


def _reduce_scatter_from(ranks: _Ranks, outputs: Tensors, inputs: Tensors, operation: Any, *_: Any) -> None:
    _reduce_scatter(ranks, outputs, [ranks.parts_of(whole.contiguous()) for whole in inputs], operation)


def _send(ranks: _Ranks, tensors: Tensors, peer: int, tag: int) -> _Transfer:
    return _Transfer([ranks.gloo.send([_bytes_of(tensors[0])], peer, tag)])


def _receive(method: str, ranks: _Ranks, tensors: Tensors, *source: int) -> _Transfer:
    data = _host_bytes(tensors[0].nbytes)
    return _Transfer([getattr(ranks.gloo, method)([data], *source)], partial(_fill, tensors[0], data))


def _with_one_tensor(function: Callable[..., None]) -> Callable[..., None]:
    return lambda ranks, output, given, *settings: function(ranks, [output], [given], *settings)


# A barrier has no data, and Gloo stages the all-reduce of a sparse tensor itself.
_OPERATORS: dict[str, Callable[..., _Transfer | None]] = {
    "broadcast_": _broadcast,
    "scatter_": _scatter,
    "gather_": _gather,
    "allgather_": _all_gather,
    "allgather_coalesced_": lambda ranks, by_rank, inputs, *_: _all_gather(
        ranks, list(zip(*by_rank, strict=True)), inputs
    ),
    "allgather_into_tensor_coalesced_": _all_gather_into,
    "_allgather_base_": _with_one_tensor(_all_gather_into),
    "alltoall_": lambda ranks, outputs, inputs, *_: ranks.exchange(outputs, inputs),
    "alltoall_base_": _all_to_all,
    "allreduce_": _all_reduce,
    "allreduce_coalesced_": _all_reduce,
    "reduce_": _reduce,
    "reduce_scatter_": _reduce_scatter,
    "reduce_scatter_tensor_coalesced_": _reduce_scatter_from,
    "_reduce_scatter_base_": _with_one_tensor(_reduce_scatter_from),
    "send": _send,
    "recv_": partial(_receive, "recv"),
    "recv_any_source_": partial(_receive, "recv_anysource"),
}
