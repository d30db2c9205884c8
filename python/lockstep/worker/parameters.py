"""Reads the gradients of a model's parameters after a backward, and the updates that a step made."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ..tap_key import gradient_name, parameter_name, update_name
from .channel import Json
from .module_paths import without_wrappers
from .placements import RankGrid, local_part
from .reductions import Reductions
from .snapshot import Snapshot
from .tensors import TensorSink
from .weights import marked_names


@dataclass
class _Parameter:
    tensor: torch.Tensor
    names: list[str]
    # The modules that hold it, each with the name of its attribute.
    owners: list[tuple[torch.nn.Module, str]] = field(default_factory=list)
    # A view of an engine's own buffer of gradients, which must be zeroed and not dropped.
    buffer: torch.Tensor | None = None
    # After a backward, and as the step had it before it cleared it.
    gradient: torch.Tensor | None = None
    has_update: bool = False

    def current(self) -> torch.Tensor:
        """A step may put a new parameter in its place. FSDP does that too, but with the unsharded one."""
        module, leaf = self.owners[0]
        now = module._parameters.get(leaf)
        is_alike = now is not None and (type(now), now.shape) == (type(self.tensor), self.tensor.shape)
        return now if now is not None and is_alike else self.tensor


class Parameters:
    def __init__(self, paths: dict[torch.nn.Module, str], mesh: RankGrid, reductions: Reductions) -> None:
        self._mesh = mesh
        self._reductions = reductions
        self._by_id: dict[int, _Parameter] = {}
        for module, path in paths.items():
            for leaf, tensor in module._parameters.items():
                if tensor is None or tensor.is_meta:
                    continue
                names = [parameter_name(name) for name in marked_names(tensor)]
                entry = self._by_id.setdefault(id(tensor), _Parameter(tensor, names, buffer=tensor.grad))
                entry.names.append(parameter_name(without_wrappers(f"{path}.{leaf}".removeprefix("."))))
                entry.owners.append((module, leaf))
        self._all = list(self._by_id.values())
        self._modules = list(paths)
        self._snapshot: Snapshot | None = None

    def report_order(self, note: Callable[[str], object]) -> None:
        """Calls `note` with the name of each gradient as the backward completes it."""
        for each in self._all:
            if each.tensor.requires_grad and each.tensor.is_leaf:
                name = gradient_name(each.names[0])
                each.tensor.register_post_accumulate_grad_hook(functools.partial(_noted, note, name))

    def clear_gradients(self) -> None:
        for each in self._all:
            each.tensor.grad = None if each.buffer is None else each.buffer.zero_()
            each.gradient, each.has_update = None, False

    @contextlib.contextmanager
    def around_step(self) -> Iterator[None]:
        """Starts the step from the case's weights, and keeps the gradients that it clears."""
        if self._snapshot is None:
            self._snapshot = Snapshot()
        for each in self._all:
            if each.current() is not each.tensor:
                for module, leaf in each.owners:
                    module._parameters[leaf] = each.tensor  # type: ignore[assignment]
        buffers = [
            ((index, name), tensor)
            for index, module in enumerate(self._modules)
            for name, tensor in module._buffers.items()
            if tensor is not None and not tensor.is_meta
        ]
        for key, tensor in (*enumerate(each.tensor for each in self._all), *buffers):
            values = self._local(tensor)
            if key not in self._snapshot:
                self._snapshot.save(key, values)
            elif (saved := self._snapshot.read(key)).shape == values.shape and _differ(values, saved):
                values.copy_(saved)
        with contextlib.ExitStack() as watches:
            watches.enter_context(
                register_optimizer_step_pre_hook(lambda optimizer, *_: self._hold(_held_by(optimizer), False))
            )
            for owner in (torch.optim.Optimizer, torch.nn.Module):
                watches.enter_context(mock.patch.object(owner, "zero_grad", self._watched(owner.zero_grad)))
            yield

    def have_changed(self) -> bool:
        """Looks at the first values of each trained parameter, within a step."""
        pairs = (
            (self._local(each.current()), self._before(index))
            for index, each in enumerate(self._all)
            if each.tensor.requires_grad
        )
        return any(
            now.shape == before.shape and _differ(now.flatten()[:1024], before.flatten()[:1024])
            for now, before in pairs
        )

    def describe(self, called: set[torch.nn.Module]) -> list[Json]:
        """Call after the backward. `called` has the modules that this rank ran."""
        for index, each in enumerate(self._all):
            now = each.tensor.grad
            if now is not None and (each.gradient is None or self._local(now).any()):
                each.gradient = now
            if each.gradient is not None:
                each.gradient = _placed_like(each.gradient, each.tensor)
            each.has_update = self._snapshot is not None and _differ(
                self._local(each.current()), self._before(index)
            )
        has_stepped = any(each.has_update for each in self._all)
        described = []
        for each in self._all:
            # In half precision, a small update may leave every element as it was.
            each.has_update |= has_stepped and each.tensor.requires_grad
            placements = {} if each.gradient is None else local_part(each.gradient, self._mesh)[1]
            partial = [axis for axis, placement in placements.items() if placement["kind"] == "partial"]
            described.append(
                {
                    "names": list(dict.fromkeys(each.names)),
                    "shape": list(self._local(each.tensor).shape),
                    "has_gradient": each.gradient is not None,
                    "has_update": each.has_update,
                    "was_called": any(module in called for module, _ in each.owners),
                    "is_in_leaf": any(not module._modules for module, _ in each.owners),
                    **self._reductions.of(each.tensor, partial),
                }
            )
        return described

    def tensor(self, index: int) -> torch.Tensor:
        return self._all[index].tensor

    def send(self, index: int, sender: TensorSink) -> None:
        each, before = self._all[index], self._before(index)
        sender.send({"kind": "weight"}, before)
        if each.gradient is not None:
            sender.send({"kind": "gradient"}, self._local(each.gradient))
        if each.has_update:
            sender.send({"kind": "update"}, self._local(each.current()).cpu() - before)

    def note_in_trace(self, index: int, note: Callable[[str, torch.Tensor], None]) -> None:
        each = self._all[index]
        for name in dict.fromkeys(each.names):
            if each.gradient is not None:
                note(gradient_name(name), each.gradient)
            if each.has_update:
                note(update_name(name), each.current())

    def _local(self, tensor: torch.Tensor) -> torch.Tensor:
        return local_part(tensor.detach(), self._mesh)[0]

    def _before(self, index: int) -> torch.Tensor:
        return self._local(self._all[index].tensor) if self._snapshot is None else self._snapshot.read(index)

    def _hold(self, tensors: Iterable[torch.Tensor], is_zeroed: bool) -> None:
        for tensor in tensors:
            each = self._by_id.get(id(tensor))
            if each is not None and tensor.grad is not None and self._local(tensor.grad).any():
                each.gradient = tensor.grad.detach().clone() if is_zeroed else tensor.grad

    def _watched(self, zero_grad: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(zero_grad)
        def watched(owner: Any, set_to_none: bool = True) -> None:
            self._hold(_held_by(owner), not set_to_none)
            zero_grad(owner, set_to_none)

        return watched


def _noted(note: Callable[[str], object], name: str, _parameter: torch.Tensor) -> None:
    note(name)


def _held_by(owner: torch.nn.Module | torch.optim.Optimizer) -> Iterable[torch.Tensor]:
    if isinstance(owner, torch.nn.Module):
        return owner.parameters()
    return (tensor for group in owner.param_groups for tensor in group["params"])


def _differ(now: torch.Tensor, before: torch.Tensor) -> bool:
    """Compares bytes, so that a NaN equals itself."""
    now, before = (each.cpu().contiguous().view(-1).view(torch.uint8) for each in (now, before))
    return not torch.equal(now, before)


def _placed_like(gradient: Any, parameter: Any) -> torch.Tensor:
    """Shards a DTensor's gradient as its parameter is, as an optimiser would. A partial sum may stay one."""
    if hasattr(gradient, "placements") and hasattr(parameter, "placements"):
        pairs = zip(gradient.placements, parameter.placements, strict=True)
        wanted = tuple(own if own.is_partial() and theirs.is_replicate() else theirs for own, theirs in pairs)
        gradient = gradient if wanted == gradient.placements else gradient.redistribute(placements=wanted)
    placed: torch.Tensor = gradient
    return placed
