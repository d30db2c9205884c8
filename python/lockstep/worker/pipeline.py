"""A diffusers pipeline as the model. It is no module, so a module that holds its components stands for it."""

import inspect
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from . import diffusers_adapter
from .channel import Json
from .failure import UsageError
from .pipeline_noise import SampleNoise
from .placements import Parallelized

# Such as `transformer_2`, `unet` and `low_res_unet`.
_DENOISER = re.compile(r"(^|_)(transformer|unet)(_|$)")


def is_pipeline(model: object) -> bool:
    utilities = sys.modules.get("diffusers.pipelines.pipeline_utils")
    return utilities is not None and isinstance(model, utilities.DiffusionPipeline)


class Pipeline(torch.nn.Module):
    """The root of the tap and weight names. It is never called, and the user's code never sees it."""

    def __init__(self, pipeline: Any, noise: SampleNoise) -> None:
        super().__init__()
        self.noise = noise
        self._pipeline = pipeline
        self._follow(None)

    def components(self) -> dict[str, torch.nn.Module]:
        # Not the pipeline's own `components`, which lacks a module that was set as a plain attribute.
        return {
            name: each for name, each in vars(self._pipeline).items() if isinstance(each, torch.nn.Module)
        }

    def patch(self, patch: Callable[[Any], object]) -> None:
        returned = patch(self._pipeline)
        self._follow(returned)
        if isinstance(returned, torch.nn.Module) and returned not in self.modules():
            raise UsageError(
                f"the patch returned a {type(returned).__name__}, which is not in the pipeline; "
                "assign it, as in `pipe.transformer = ...`"
            )

    def parallelize(self, apply: Callable[[Any], Parallelized], adapter: str, layout: Json) -> Parallelized:
        """A user's function gets the pipeline, and an adapter each denoiser."""
        if ":" in adapter or not layout:
            result = apply(self._pipeline)
        else:
            result = Parallelized(self._pipeline)
            for name, denoiser in self._denoisers(adapter, layout).items():
                part = apply(denoiser)
                if part.model is not denoiser:
                    setattr(self._pipeline, name, part.model)
                result.rules |= part.rules
                result.stand_ins, result.unreduced = part.stand_ins, part.unreduced
                if adapter in ("", "diffusers") and layout.keys() & {"ulysses", "ring"}:
                    hook = partial(_with_planned_arguments, result.stand_ins)
                    denoiser.register_forward_pre_hook(hook, with_kwargs=True)
        self._follow(result.model)
        self.noise.install(type(self._pipeline))
        return result

    def _denoisers(self, adapter: str, layout: Json) -> dict[str, torch.nn.Module]:
        if adapter == "transformers":
            raise UsageError("'parallelize: transformers' does not take a pipeline; name a function instead")
        found = {name: each for name, each in self.named_children() if _DENOISER.search(name)}
        if not found and layout.keys() != {"dp"}:
            raise UsageError(
                f"{type(self._pipeline).__name__} has no 'transformer' or 'unet' to parallelize, only "
                f"{', '.join(self.components())}; give 'model.parallelize' a function"
            )
        return found

    def _follow(self, returned: object) -> None:
        """Catches up with the user's code, which may have replaced components or the pipeline."""
        if is_pipeline(returned):
            self._pipeline = returned
        self._pipeline.set_progress_bar_config(disable=True)
        self._modules.clear()
        self._modules.update(self.components())


def _with_planned_arguments(
    stand_ins: list[str], denoiser: torch.nn.Module, args: tuple[Any, ...], kwargs: Json
) -> tuple[tuple[Any, ...], Json]:
    """The context-parallel hooks raise if a pipeline omits an optional argument that their plan names."""
    given = [*list(inspect.signature(type(denoiser).forward).parameters)[1 : 1 + len(args)], *kwargs]
    defaults = diffusers_adapter.default_inputs(denoiser)
    missing = {name: value for name, value in defaults.items() if name not in given and value is None}
    for name in missing:
        if (note := f"{type(denoiser).__name__}.forward: {name}=None added") not in stand_ins:
            stand_ins.append(note)
    return args, kwargs | missing
