"""What lockstep's Python workers import: the models' builder, and faults that fit any model.

A worker puts this file's folder on its path. In `bench/`, `statistics.py` would hide the standard module.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import diffusers
import torch
import transformers
from diffusers.models.autoencoders.vae import Decoder

# Both libraries import a class on first use. Naming it here does that once, and not in every execution.
CLASSES: dict[str, Any] = {
    "flux": diffusers.FluxTransformer2DModel,
    "sd3": diffusers.SD3Transformer2DModel,
    "unet": diffusers.UNet2DConditionModel,
    "vae_decoder": Decoder,
    "llama": transformers.LlamaForCausalLM,
    "qwen2_moe": transformers.Qwen2MoeForCausalLM,
    "gpt2": transformers.GPT2LMHeadModel,
    "bert": transformers.BertModel,
    "t5": transformers.T5ForConditionalGeneration,
    "vit": transformers.ViTForImageClassification,
}
# Each takes a linear or a convolution, its result with the channels last, and the size of the error.
ERRORS: dict[str, Callable[[Any, torch.Tensor, float], torch.Tensor]] = {
    "scale": lambda module, values, size: values * (1 + size),
    "dropped_bias": lambda module, values, size: values - module.bias,
    "shifted_token": lambda module, values, size: values.roll(1, -2),
    "sample_leak": lambda module, values, size: values.lerp(values.roll(1, 0), size),
}


def build(name: str, settings: dict[str, Any], faults: dict[str, Any]) -> Any:
    model_class = CLASSES[name]
    is_transformers = issubclass(model_class, transformers.PreTrainedModel)
    model = model_class(model_class.config_class(**settings)) if is_transformers else model_class(**settings)
    model.faults = faults
    return model


def plant(name: str, model: Any) -> None:
    fault = model.faults[name]

    def hook(module: torch.nn.Module, _inputs: object, result: torch.Tensor) -> torch.Tensor:
        if fault["half_only"] and result.dtype != torch.bfloat16:
            return result
        channels = 1 if isinstance(module, torch.nn.Conv2d) else -1
        wrong = ERRORS[fault["error"]](module, result.movedim(channels, -1), fault["size"])
        return wrong.movedim(-1, channels).contiguous()

    model.get_submodule(fault["module"]).register_forward_hook(hook)


def __getattr__(name: str) -> Callable[[Any], None]:
    """Makes a patch of each name in a model's `faults`, because a case cannot give a patch arguments."""
    if not name.startswith("fault_"):
        raise AttributeError(name)
    return partial(plant, name)
