"""One captured call of a module, which can be replayed, timed and profiled many times."""

import contextlib
import copy
import gc
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from .channel import Json
from .intercept import Call
from .tensors import tensors_in

# The profiler drops kernels outside its time window, and the GPU's clock differs slightly from the host's.
_MARGIN_SECONDS = 0.05


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def copy_with_layout(slot: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Returns a copy of `values` with the dtype, device and strides of `slot`."""
    result = torch.empty_strided(slot.shape, slot.stride(), dtype=slot.dtype, device=slot.device)
    once = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in slot.stride())
    result[once] = values[once].to(slot.device)
    return result


def _differ(now: torch.Tensor, before: torch.Tensor) -> bool:
    """A NaN counts as equal to a NaN."""
    return now.shape != before.shape or bool(((now != before) & ~(now.isnan() & before.isnan())).any())


class CapturedCall:
    def __init__(
        self,
        call: Call,
        arguments: tuple[tuple[Any, ...], dict[str, Any]],
        model: torch.nn.Module,
        device: torch.device,
    ) -> None:
        self._call = call
        self._args, self._kwargs = arguments
        self._device = device
        self._shared = {id(each): each for each in (*model.modules(), *model.parameters(), *model.buffers())}
        self.slots = list(tensors_in(arguments))
        self._values = self.slots

    def substitute(self, fetch: Callable[[int], torch.Tensor]) -> None:
        self._values = [copy_with_layout(slot, fetch(index)) for index, slot in enumerate(self.slots)]

    def replay(self) -> Any:
        return self._fresh_call()()

    def replay_checking_inputs(self) -> tuple[Any, list[int]]:
        """Returns the result, and the indices of the input tensors that the call modified."""
        arguments = self.fresh_arguments()
        given = [(tensor, tensor.clone()) for tensor in tensors_in(arguments)]
        result = self._call_on(*arguments)()
        return result, [index for index, pair in enumerate(given) if _differ(*pair)]

    def seconds(self) -> float:
        call = self._fresh_call()
        collects = gc.isenabled()
        gc.disable()
        try:
            self._barrier()
            start = time.perf_counter()
            call()
            synchronize(self._device)
            return time.perf_counter() - start
        finally:
            if collects:
                gc.enable()

    def gpu_peaks(self) -> Json:
        call = self._fresh_call()
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(self._device)
        allocated, reserved = (
            torch.cuda.memory_allocated(self._device),
            torch.cuda.memory_reserved(self._device),
        )
        call()
        synchronize(self._device)
        return {
            "allocated": torch.cuda.max_memory_allocated(self._device) - allocated,
            "reserved": torch.cuda.max_memory_reserved(self._device) - reserved,
        }

    def record(self, file: str, kernels: bool, memory: bool) -> None:
        call = self._fresh_call()
        profile: Any = torch.autograd.profiler.profile(
            record_shapes=True, profile_memory=memory, use_kineto=True, use_device="cuda" if kernels else None
        )
        # Prepare and start separately, so that no rank waits in a collective for a slow profiler start.
        profile._prepare_trace()
        self._barrier()
        profile._start_trace()
        try:
            time.sleep(_MARGIN_SECONDS * kernels)
            call()
            synchronize(self._device)
            time.sleep(_MARGIN_SECONDS * kernels)
        finally:
            profile.__exit__(None, None, None)
        profile.kineto_results.save(file)

    def bracket(self, name: str) -> Any:
        call = self._fresh_call()
        if self._device.type != "cuda":
            return call()
        with torch.cuda.profiler.profile(), torch.cuda.nvtx.range("{}", name):
            result = call()
            synchronize(self._device)
        return result

    def fresh_arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Copies the arguments, because a module may modify them: tensors, or objects such as a cache."""
        copies: dict[int, Any] = dict(self._shared)
        for slot, values in zip(self.slots, self._values, strict=True):
            copies[id(slot)] = copy_with_layout(slot, values)

        def copied(value: Any) -> Any:
            with contextlib.suppress(Exception):
                return copy.deepcopy(value, copies)
            # Share an object that can't be copied, such as a lock, but still copy the tensors next to it.
            copies.pop(id(value), None)
            if isinstance(value, dict):
                return {key: copied(item) for key, item in value.items()}
            return type(value)(map(copied, value)) if type(value) in (list, tuple) else value

        return copied(self._args), copied(self._kwargs)

    def _fresh_call(self) -> Callable[[], Any]:
        return self._call_on(*self.fresh_arguments())

    def _call_on(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Any]:
        call = partial(self._call, *args, **kwargs)
        # In a real forward, autocast casts a module's weights on its first call, so include that cost.
        torch.clear_autocast_cache()
        synchronize(self._device)
        return call

    def _barrier(self) -> None:
        if dist.get_world_size() > 1:
            dist.barrier()
            synchronize(self._device)
