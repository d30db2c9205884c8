"""Calls the model again after the script has ended, to learn which variations of its inputs it takes."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ..script.names import Module, class_name
from ..worker.channel import Json
from ..worker.inputs import named_tensors
from ..worker.tensors import dtype_name, tensors_in
from ..worker.weights import list_weights
from .text import NeedsCommand, plain

_MOST_GUESSES = 16
# The fewest axes of an input that is taken for a batch although its samples affect each other.
_USUAL_AXES = 3


@dataclass
class Batch:
    # By name: the axis of a tensor's samples, or 0 for a list with an entry for each sample.
    axes: dict[str, int] = field(default_factory=dict)
    size: int = 1
    note: str = ""


class Trials:
    def __init__(self, model: Module, inputs: Json, dtype: torch.dtype) -> None:
        self._model = model.eval()
        self._dtype = dtype
        place = f"the forward of {class_name(model)}"
        self._inputs = {
            name: _checked(value, f"the argument '{name}' of {place}") for name, value in inputs.items()
        }
        self.tensors = dict(named_tensors(self._inputs))
        if not self.tensors:
            raise NeedsCommand(f"{place} takes no tensor")
        first, second = self.call(), self.call()
        if not all(map(self.is_close, first, second)):
            raise NeedsCommand(f"{place} gives another result each time")

    def inputs(self) -> Json:
        return self._inputs

    def follows_matrix(self, tensor: torch.Tensor) -> bool:
        """False for a tensor that the script keeps in higher precision than its model."""
        return tensor.is_floating_point() and tensor.dtype.itemsize <= self._dtype.itemsize

    def call(self, replaced: Json | None = None, dtype: torch.dtype | None = None) -> list[torch.Tensor]:
        def given(value: Any, name: str) -> Any:
            value = (replaced or {}).get(name, value)
            if isinstance(value, torch.Tensor):
                return (
                    value.to(dtype or self._dtype, copy=True) if self.follows_matrix(value) else value.clone()
                )
            if isinstance(value, list):
                return [given(each, f"{name}[{index}]") for index, each in enumerate(value)]
            if isinstance(value, dict):
                return {key: given(each, f"{name}.{key}" if name else key) for key, each in value.items()}
            return value

        with torch.inference_mode():
            weights = list_weights(self._model, dtype) if dtype else []
            cast = {name: each.tensor.to(each.dtype) for each in weights for name in each.names[:1]}
            result = torch.func.functional_call(self._model, cast, (), given(self._inputs, ""))
        return list(tensors_in(result))

    def is_close(self, one: torch.Tensor, other: torch.Tensor) -> bool:
        """Loose, because it only tells rounding from another computation. Labels may flip by rounding."""
        if not one.is_floating_point():
            return True
        one, other = (each.float().nan_to_num(0, 0, 0).flatten() for each in (one, other))
        return bool((one - other).norm() <= (5e-2 if self._dtype.itemsize < 4 else 2e-3) * other.norm())

    def working_dtypes(self) -> list[str]:
        half = torch.float16 if self._dtype == torch.float16 else torch.bfloat16
        names = []
        for dtype in (torch.float32, half):
            try:
                self.call(dtype=dtype)
            except Exception:
                continue
            names.append(dtype_name(dtype))
        if not names:
            raise NeedsCommand(f"its model runs in neither float32 nor {dtype_name(half)}")
        return names


def _checked(value: object, place: str, in_list: bool = False) -> Any:
    """Returns the value as a case would pass it, which has tensors only in lists and under dotted names."""
    if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
        return value.detach()
    if next(named_tensors(value), None) is not None:
        if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
            return [_checked(each, place, True) for each in value]
        if (
            isinstance(value, dict)
            and not in_list
            and all(type(key) is str and key.isidentifier() for key in value)
        ):
            return {key: _checked(each, place) for key, each in value.items()}
    return plain(value, place)


def find_batch(trials: Trials) -> Batch:
    """Samples that affect each other may be tokens, or a bug that the case must show. Shapes decide that."""
    largest = max(trials.tensors.values(), key=torch.Tensor.numel)
    leading = [each for each in (next(iter(trials.tensors.values())), largest) if each.ndim > 0]
    first: Batch | None = None
    for size in dict.fromkeys(each.shape[0] for each in leading):
        batch, is_apart = _try_axis(trials, size, 0)
        if batch and is_apart:
            return batch
        first = first or batch
    # Sequence-first, as in nn.Transformer.
    if largest.ndim > 1 and largest.shape[1] < largest.shape[0]:
        batch, is_apart = _try_axis(trials, largest.shape[1], 1)
        if batch and is_apart:
            return batch
    if first is None:
        return Batch(note="No input has a batch axis: the model took no other number of samples.")
    if (
        first.size == 1
        or largest.ndim >= _USUAL_AXES
        or (largest.ndim == 2 and not largest.is_floating_point())
    ):
        first.note = (
            "A trial did not show that the samples stay apart. If this axis is no batch, write its size."
        )
        return first
    return Batch(
        note="The rows of the inputs affect each other. If they are samples, write `batch` for them."
    )


def samples_of(trials: Trials, batch: Batch) -> Json:
    """Returns the batched inputs with two samples or more. Equal samples would hide a leak between them."""
    values: Json = {name: trials.tensors.get(name, trials.inputs().get(name)) for name in batch.axes}
    tensors = {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
    rows = {name: value.movedim(batch.axes[name], 0) for name, value in tensors.items()}
    if batch.size > 1 and not all(torch.equal(each[0], each[1]) for each in rows.values()):
        return values
    # Masks, positions and sizes keep their values.
    varied = [name for name, each in rows.items() if each.is_floating_point() and _is_data(each[0])]
    varied = varied or [name for name, each in rows.items() if each[0].numel() > 1][:1]
    for name, each in rows.items():
        last = max((axis for axis, size in enumerate(each[0].shape) if size > 1), default=0)
        second = each[0].roll(1, last) if name in varied else each[0]
        values[name] = torch.stack([each[0], second], batch.axes[name])
    return {name: value if name in tensors else value[:1] * 2 for name, value in values.items()}


def _is_data(tensor: torch.Tensor) -> bool:
    return bool(tensor.isfinite().all() and (tensor != tensor.round()).any() and len(tensor.unique()) > 2)


def _try_axis(trials: Trials, size: int, axis: int) -> tuple[Batch | None, bool]:
    """Returns the inputs with which the model takes other batches, and whether it keeps the samples apart."""
    mixing: Batch | None = None
    for axes in itertools.islice(_guesses(trials, size, axis), _MOST_GUESSES):
        # To share an input that has this very axis would hide a model that reads only its first row.
        if mixing and any(each == axis and name not in axes for name, each in mixing.axes.items()):
            continue
        batch = Batch(axes, size)
        try:
            samples = samples_of(trials, batch)
            one, other, both = (trials.call(_chosen(samples, axes, rows)) for rows in ([0], [1], [0, 1]))
        except Exception:
            continue
        joined = [(_joined(*each), each[2]) for each in zip(one, other, both, strict=False)]
        grown = [(apart, whole) for apart, whole in joined if apart is not None]
        if grown and all(trials.is_close(*each) for each in grown):
            return batch, True
        # A loss has no axis to grow.
        if grown or all(each.ndim == 0 for each in both):
            mixing = mixing or batch
    return mixing, False


def _guesses(trials: Trials, size: int, axis: int) -> Iterator[dict[str, int]]:
    """Yields all inputs that have an axis of this size, and then fewer, as some have it by chance."""
    axes = {}
    for name, tensor in trials.tensors.items():
        if fitting := [each for each in (axis, 0, 1) if tensor.shape[each : each + 1] == (size,)]:
            axes[name] = fitting[0]
    lists = [
        name
        for name, value in trials.inputs().items()
        if isinstance(value, list) and len(value) == size and next(named_tensors(value), None) is None
    ]
    # The least likely come first: lists, and tensors with that size on another axis.
    names = [*lists, *sorted(axes, key=lambda name: axes[name] != axis)[::-1]]
    for count in range(len(names)):
        for dropped in itertools.combinations(names, count):
            if any(axes.get(name) == axis for name in names if name not in dropped):
                yield {name: axes.get(name, 0) for name in (*axes, *lists) if name not in dropped}


def _chosen(samples: Json, axes: dict[str, int], rows: list[int]) -> Json:
    return {
        name: torch.stack([value.select(axes[name], row) for row in rows], axes[name])
        if isinstance(value, torch.Tensor)
        else [value[row] for row in rows]
        for name, value in samples.items()
    }


def _joined(one: torch.Tensor, other: torch.Tensor, both: torch.Tensor) -> torch.Tensor | None:
    """Returns two samples' results in the shape of their batch's, or None if no axis of that holds them."""
    if one.shape != other.shape:
        return None
    if both.shape == (2, *one.shape):
        return torch.stack([one, other])
    doubled = (
        axis
        for axis in range(one.ndim)
        if both.shape == (*one.shape[:axis], 2 * one.shape[axis], *one.shape[axis + 1 :])
    )
    return next((torch.cat([one, other], axis) for axis in doubled), None)
