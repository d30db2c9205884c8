"""One call of a module that is made again and again, and the instruments that watch it."""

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

# The profiler drops kernels that seem to lie outside its window, and the GPU's clock is not quite the host's.
_MARGIN_SECONDS = 0.05


def laid_out_as(slot: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """A copy of `values` with the type, device and strides of `slot`."""
    result = torch.empty_strided(slot.shape, slot.stride(), dtype=slot.dtype, device=slot.device)
    once = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in slot.stride())
    result[once] = values[once].to(slot.device)
    return result


def _differ(now: torch.Tensor, before: torch.Tensor) -> bool:
    """A NaN that stayed is no difference."""
    return now.shape != before.shape or bool(((now != before) & ~(now.isnan() & before.isnan())).any())


class HeldCall:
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
        self._on_gpu = device.type == "cuda"
        self._shared = {id(each): each for each in (*model.modules(), *model.parameters(), *model.buffers())}
        self.slots = list(tensors_in(arguments))
        self._values = self.slots

    def substitute(self, fetch: Callable[[int], torch.Tensor]) -> None:
        self._values = [laid_out_as(slot, fetch(index)) for index, slot in enumerate(self.slots)]

    def replay(self) -> Any:
        return self._fresh_call()()

    def replay_watched(self) -> tuple[Any, list[int]]:
        """Also says which of the tensors among its arguments the call changed."""
        arguments = self.fresh_arguments()
        given = [(tensor, tensor.clone()) for tensor in tensors_in(arguments)]
        result = self._call_on(*arguments)()
        return result, [index for index, pair in enumerate(given) if _differ(*pair)]

    def seconds(self) -> float:
        call = self._fresh_call()
        collects = gc.isenabled()
        gc.disable()
        try:
            self._meet_peers()
            start = time.perf_counter()
            call()
            self._synchronize()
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
        self._synchronize()
        return {
            "allocated": torch.cuda.max_memory_allocated(self._device) - allocated,
            "reserved": torch.cuda.max_memory_reserved(self._device) - reserved,
        }

    def record(self, file: str, kernels: bool, memory: bool) -> None:
        call = self._fresh_call()
        profile: Any = torch.autograd.profiler.profile(
            record_shapes=True, profile_memory=memory, use_kineto=True, use_device="cuda" if kernels else None
        )
        # In two steps, so that no rank waits in a collective for a profiler that is slow to start.
        profile._prepare_trace()
        self._meet_peers()
        profile._start_trace()
        try:
            time.sleep(_MARGIN_SECONDS * kernels)
            call()
            self._synchronize()
            time.sleep(_MARGIN_SECONDS * kernels)
        finally:
            profile.__exit__(None, None, None)
        profile.kineto_results.save(file)

    def bracket(self, name: str) -> Any:
        call = self._fresh_call()
        if not self._on_gpu:
            return call()
        with torch.cuda.profiler.profile(), torch.cuda.nvtx.range("{}", name):
            result = call()
            self._synchronize()
        return result

    def fresh_arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A module may write to its inputs, or to an object among them such as a cache."""
        copies: dict[int, Any] = dict(self._shared)
        for slot, values in zip(self.slots, self._values, strict=True):
            copies[id(slot)] = laid_out_as(slot, values)

        def copied(value: Any) -> Any:
            with contextlib.suppress(Exception):
                return copy.deepcopy(value, copies)
            # What cannot be copied, such as a lock, is shared. The tensors beside it are not.
            copies.pop(id(value), None)
            if isinstance(value, dict):
                return {key: copied(item) for key, item in value.items()}
            return type(value)(map(copied, value)) if type(value) in (list, tuple) else value

        return copied(self._args), copied(self._kwargs)

    def _fresh_call(self) -> Callable[[], Any]:
        return self._call_on(*self.fresh_arguments())

    def _call_on(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Any]:
        call = partial(self._call, *args, **kwargs)
        # In a real forward, a module's weights are cast when it is first called.
        torch.clear_autocast_cache()
        self._synchronize()
        return call

    def _synchronize(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize(self._device)

    def _meet_peers(self) -> None:
        if dist.get_world_size() > 1:
            dist.barrier()
            self._synchronize()
