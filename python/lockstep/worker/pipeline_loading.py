"""Loads a diffusers pipeline from a folder or a hub name."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

import torch

from .channel import Json
from .failure import UsageError, add_hint

# As in runner/spec/cases/pipeline.h.
_SOURCE = "pretrained_model_name_or_path"


def loads_pipeline(build: Any) -> bool:
    """True for a pipeline class and for its `from_pretrained`."""
    owner = _class_of(build)
    loader = getattr(owner, "from_pretrained", None) if isinstance(owner, type) else None
    # The auto pipelines are no subclasses of DiffusionPipeline.
    libraries = ("diffusers.pipelines.pipeline_utils", "diffusers.pipelines.auto_pipeline")
    return loader is not None and any(base.__module__ in libraries for base in owner.__mro__)


def load_pipeline(build: Any, config: Json, dtype: torch.dtype) -> Any:
    # The matrix decides the dtype.
    settings = {key: value for key, value in config.items() if key not in ("dtype", "torch_dtype")}
    owner = _class_of(build)
    if (source := settings.pop(_SOURCE, None)) is None:
        # A user's subclass may build its own components.
        if build is owner and not owner.__init__.__module__.startswith("diffusers."):
            return build(**config)
        raise UsageError(f"{owner.__name__} needs a folder or a hub name in 'model.pipeline'")
    if importlib.util.find_spec("transformers"):
        importlib.import_module("transformers.utils.logging")
    hide_progress_bars()
    try:
        return owner.from_pretrained(source, torch_dtype=dtype, **settings)
    except OSError as error:
        if not Path(source).is_dir():
            add_hint(error, f"there is no folder '{source}', so it was taken for a hub name")
        raise
    except ValueError as error:
        if not importlib.util.find_spec("accelerate"):
            add_hint(error, "diffusers needs the package accelerate to load some models")
        raise


def hide_progress_bars() -> None:
    for library in ("diffusers", "transformers"):
        if logging := sys.modules.get(f"{library}.utils.logging"):
            logging.disable_progress_bar()


def check_weights(pipeline: Any, request: Json) -> None:
    if request["stored_config"]:
        raise UsageError(
            "'weights' names one model's checkpoint; name a pipeline's folder in 'model.pipeline'"
        )
    # Weights are random by default, which nobody expects of a function that has loaded a pipeline.
    if request["random_weights"] and pipeline.name_or_path and _SOURCE not in request["config"]:
        raise UsageError(
            f"the pipeline was loaded from {pipeline.name_or_path}, and random weights would replace "
            "its own; add 'weights: own', or name it in 'model.pipeline' with 'weights: random'"
        )


def _class_of(build: Any) -> Any:
    return getattr(build, "__self__", None) if getattr(build, "__name__", "") == "from_pretrained" else build
