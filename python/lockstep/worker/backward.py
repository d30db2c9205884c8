"""Runs a forward with gradients for a case with `backward`, and the backward that follows it."""

import contextlib
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from ..tap_key import OUTPUT, TapKey, input_gradient_name
from .channel import Channel, Json
from .failure import UsageError
from .globs import glob_pattern
from .inputs import InputFunction, named_tensors
from .parameters import Parameters
from .results import Part, Result
from .taps import Taps
from .tensors import dtype_name, received_tensor

# An inputs function does not say which of its tensors are masks or positions.
_CONSTANT_NAME = re.compile(r"mask|_ids\b")


class Backward:
    def __init__(
        self,
        channel: Channel,
        settings: Json,
        parameters: Parameters,
        has_step: bool,
        function: InputFunction | None,
    ) -> None:
        self._channel = channel
        self._settings = settings
        self._has_step = has_step
        self.parameters = parameters
        # The rank knows those of the inputs that the case declares.
        self._sample_axes = function.sample_axes(0) if function else None
        self._leaves: dict[str, torch.Tensor] = {}

    def run(
        self,
        request: Json,
        inputs: Json,
        call: Callable[[Json], object],
        is_stage_result: Callable[[torch.Tensor], bool],
    ) -> object:
        """Returns the result of `call`, which is the forward or the step."""
        options = request["backward"]
        if self._has_step or (options["runs"] and not options["accumulates"]):
            self.parameters.clear_gradients()
        with (
            self.parameters.around_step() if self._has_step else contextlib.nullcontext(),
            torch.enable_grad(),
        ):
            result = call(self._with_leaves(inputs))
            if options["runs"] and not self._has_step:
                self._start_from(result, request, is_stage_result)
        return result

    def finish(self, request: Json, taps: Taps | None) -> Json:
        """Taps the gradients of the inputs, and lists the parameters."""
        leaves, self._leaves = self._leaves, {}
        if not request["backward"]["is_tapped"]:
            return {}
        for name, leaf in leaves.items():
            if taps and leaf.grad is not None:
                taps.send_input_gradient(
                    input_gradient_name(name), leaf.grad, (self._sample_axes or {}).get(name)
                )
        parameters = self.parameters.describe(taps.called if taps else set())
        if taps and request["trace"]:
            for index in range(len(parameters)):
                self.parameters.note_in_trace(index, taps.note_in_trace)
        return {
            "parameters": parameters,
            "backward_order": list(taps.backward_order) if taps else [],
        }

    def _with_leaves(self, inputs: Json) -> Json:
        sample_axes = self._sample_axes
        floating = {name: each for name, each in named_tensors(inputs) if _is_differentiable(each)}
        if (globs := self._settings["inputs"]) is not None:
            names = [name for glob in globs for name in _matching(glob, list(floating))]
        elif sample_axes is None:
            names = [name for name in floating if name not in self._settings["constants"]]
        else:
            names = [name for name in floating if name in sample_axes and not _CONSTANT_NAME.search(name)]
        if ragged := [name for name in names if sample_axes is not None and name not in sample_axes]:
            raise UsageError(
                f"'{ragged[0]}' in backward.inputs is neither a stack of samples nor shared by them"
            )
        chosen = {id(floating[name]): name for name in reversed(names)}
        self._leaves = {
            name: floating[name].detach().requires_grad_() for name in names if name in chosen.values()
        }
        # The model gets a copy, which it may change in place.
        copies = {id(floating[name]): leaf.clone() for name, leaf in self._leaves.items()}
        for copy in copies.values() if self._has_step else ():
            copy.retain_grad()
        given: Json = tree_map_only(torch.Tensor, lambda each: copies.get(id(each), each), inputs)
        return given

    def _start_from(
        self, value: object, request: Json, is_stage_result: Callable[[torch.Tensor], bool]
    ) -> None:
        result = Result(TapKey(OUTPUT), value)
        if (expected := (request["structure"] or {}).get(OUTPUT)) is not None:
            result.name_like(expected, len(request["samples"]), request["is_other_model"])
        parts = [part for part in result.parts() if part.tensor.requires_grad]
        # A cache beside the result may be sharded in any way.
        parts = [part for part in parts if part.position is not None] or parts
        gradients = [self._gradient_of(part, is_stage_result(part.tensor)) for part in parts]
        if parts:
            torch.autograd.backward([part.tensor for part in parts], gradients)

    def _gradient_of(self, part: Part, is_zero: bool) -> torch.Tensor:
        output: Any = part.tensor
        gradient = torch.zeros(output.shape, dtype=output.dtype, device=output.device)
        if not is_zero:
            message = {
                "kind": "output_gradient",
                "name": part.name,
                "row": part.row,
                "shape": list(output.shape),
            }
            answer = self._channel.ask({**message, "dtype": dtype_name(output.dtype)})
            if answer.body:
                gradient.copy_(received_tensor(answer))
        if not hasattr(output, "device_mesh"):
            return gradient
        # Only a model that has a DTensor has imported this, which is slow.
        from torch.distributed._tensor.placement_types import Replicate

        whole = type(output).from_local(gradient, output.device_mesh, [Replicate()] * output.device_mesh.ndim)
        placed: torch.Tensor = whole.redistribute(
            placements=[Replicate() if each.is_partial() else each for each in output.placements]
        )
        return placed


class ReachableAccumulators(TorchFunctionMode):
    """`parallelize` runs without gradients, but an engine may hook `weight.expand_as(weight).grad_fn`."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        seeks_node = (
            getattr(func, "__name__", "") in ("expand_as", "view_as")
            and len(args) == 2
            and args[0] is args[1]
        )
        with torch.enable_grad() if seeks_node else contextlib.nullcontext():
            return func(*args, **(kwargs or {}))


def _is_differentiable(tensor: torch.Tensor) -> bool:
    return (tensor.is_floating_point() and tensor.dtype.itemsize > 1) or tensor.is_complex()


def _matching(glob: str, names: list[str]) -> list[str]:
    pattern = glob_pattern(glob)
    if not (found := [name for name in names if pattern.fullmatch(name)]):
        raise UsageError(f"'{glob}' in backward.inputs matches none of the floating inputs {names}")
    return found
