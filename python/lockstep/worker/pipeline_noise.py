"""Gives each sample of a pipeline its own noise, which is the same in every batch, layout and dtype."""

import contextlib
import functools
import inspect
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from .channel import Json
from .failure import UsageError, call_forward

_PROMPT = re.compile(r"(negative_)?prompt(_\d)?")
_RESULTS_PER_PROMPT = re.compile(r"num_\w+_per_prompt")


class SampleNoise:
    def __init__(self, seed: int, dtype: torch.dtype) -> None:
        """`seed` and `dtype` are the combination's."""
        self._own_seed = self._seed = seed
        self._dtype = dtype
        self._samples: list[int] = []
        self._is_running = False

    def begin(self, samples: list[int], seed: int | None) -> None:
        """Sets the request that the next calls serve. `seed` replaces the combination's, for a warm-up."""
        self._samples = samples
        self._seed = self._own_seed if seed is None else seed

    def install(self, pipeline_class: type) -> None:
        """Wraps the class's `__call__`, so that the user's functions can get the pipeline itself."""
        # A subclass may pass on its arguments without naming them.
        for base in pipeline_class.__mro__:
            call = vars(base).get("__call__")
            if inspect.isfunction(call) and "generator" in inspect.signature(call).parameters:
                mock.patch.object(base, "__call__", self._seeded(call)).start()

    def _seeded(self, call: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(call)

        @functools.wraps(call)
        def seeded(pipeline: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self._is_running:
                return call_forward(call, pipeline, *args, **kwargs)
            try:
                bound = signature.bind(pipeline, *args, **kwargs)
            except TypeError as error:
                names = ", ".join(list(signature.parameters)[1:])
                raise UsageError(f"{type(pipeline).__name__}: {error}; it takes {names}") from error
            bound.apply_defaults()
            if bound.arguments["generator"] is None:
                self._give_each_sample_a_prompt(bound.arguments)
                bound.arguments["generator"] = self._generators(bound.arguments)
            self._is_running = True
            try:
                with (
                    self._same_in_every_dtype(),
                    _passed_to_scheduler(pipeline, bound.arguments["generator"]),
                ):
                    return call_forward(call, *bound.args, **bound.kwargs)
            finally:
                self._is_running = False

        return seeded

    def _give_each_sample_a_prompt(self, arguments: Json) -> None:
        batch = len(self._samples)
        prompts = {name: value for name, value in arguments.items() if _PROMPT.fullmatch(name)}
        # Some pipelines refuse a string beside a list.
        needs_lists = batch > 1 or any(isinstance(value, list) for value in prompts.values())
        for name, value in prompts.items():
            if isinstance(value, str) and needs_lists:
                arguments[name] = [value] * batch
            elif isinstance(value, list) and len(value) != batch:
                raise UsageError(
                    f"'{name}' has {len(value)} entries for a batch of {batch}; "
                    f"for one prompt for each sample, write '{name}: {{per_sample: [...]}}'"
                )

    def _generators(self, arguments: Json) -> torch.Generator | list[torch.Generator]:
        """They are on the CPU, where diffusers then draws the noise for any device."""
        count = next((value for name, value in arguments.items() if _RESULTS_PER_PROMPT.fullmatch(name)), 1)
        generators = [
            torch.Generator().manual_seed(zlib.crc32(f"{self._seed},{sample},{result}".encode()))
            for sample in self._samples
            for result in range(count or 1)
        ]
        return generators[0] if len(generators) == 1 else generators

    @contextlib.contextmanager
    def _same_in_every_dtype(self) -> Iterator[None]:
        """A generator gives other numbers in another dtype, and the oracle must get the reference's."""
        # Not a function mode, which would slow down every operator that `lockstep gate` times.
        with (
            mock.patch.object(torch, "randn", self._in_float32(torch.randn, is_like=False)),
            mock.patch.object(torch, "randn_like", self._in_float32(torch.randn_like, is_like=True)),
        ):
            yield

    def _in_float32(self, draw: Callable[..., Any], is_like: bool) -> Callable[..., Any]:
        def drawn(*args: Any, dtype: torch.dtype | None = None, **kwargs: Any) -> Any:
            wanted = dtype or ((args or [kwargs["input"]])[0].dtype if is_like else torch.get_default_dtype())
            if not wanted.is_floating_point or "out" in kwargs or torch.compiler.is_compiling():
                return call_forward(draw, *args, dtype=dtype, **kwargs)
            # The float64 rerun would widen both dtypes. Rounded like an input, because the oracle cannot
            # know whether the reference asked for its own dtype or for float32.
            with torch._C.DisableTorchFunction():
                noise = call_forward(draw, *args, dtype=torch.float32, **kwargs).to(self._dtype)
            return noise.to(wanted)

        return drawn


def _passed_to_scheduler(pipeline: Any, generator: object) -> contextlib.AbstractContextManager[object]:
    """Many pipelines, such as Wan and Flux, leave a stochastic scheduler to the global generator."""
    scheduler_class = type(getattr(pipeline, "scheduler", None))
    step = getattr(scheduler_class, "step", None)
    if step is None or "generator" not in (signature := inspect.signature(step)).parameters:
        return contextlib.nullcontext()

    @functools.wraps(step)
    def seeded(*args: Any, **kwargs: Any) -> Any:
        if "generator" not in signature.bind_partial(*args).arguments:
            kwargs["generator"] = kwargs.get("generator") or generator
        return call_forward(step, *args, **kwargs)

    # On the class, because some pipelines copy their scheduler.
    return mock.patch.object(scheduler_class, "step", seeded)
