"""What the Python workers of `./dev bench zoo` import: it builds a class of diffusers or transformers."""

import os
import pkgutil
from typing import Any

# Both libraries import a class on first use. Doing that here does it once, and not in every execution.
CLASSES = {name: pkgutil.resolve_name(name) for name in os.environ["ZOO_CLASSES"].split()}


def build(class_name: str, settings: dict[str, Any]) -> Any:
    model_class = CLASSES[class_name]
    if class_name.startswith("transformers"):
        return model_class(model_class.config_class(**settings))
    return model_class(**settings)


def call_with_lists(model: Any, inputs: dict[str, Any]) -> Any:
    """For a model that takes each sample's image and unpadded prompt as an entry of a list."""
    prompts = [each[real] for each, real in zip(inputs["prompt"], inputs["prompt_mask"].bool(), strict=True)]
    return model(list(inputs["image"]), inputs["timestep"], prompts, return_dict=False)[0]
