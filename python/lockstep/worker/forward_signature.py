"""Explains why a model's forward does not take the inputs of a case."""

import inspect

import torch

from .channel import Json

_ADVICE = "give 'model.call' a function (model, inputs) that calls the model"


def signature_hint(model: torch.nn.Module, inputs: Json) -> str:
    """Returns "" if the names of the inputs fit the forward."""
    name = type(model).__name__
    if getattr(model.forward, "__func__", None) is torch.nn.Module.forward:
        return f"{name} has no forward; {_ADVICE}"
    try:
        parameters = list(inspect.signature(model.forward).parameters.values())
    except ValueError:
        # TorchScript's methods have none.
        return ""
    signature = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    if _fits(signature, inputs):
        return ""
    given = ", ".join(inputs) or "none"
    return f"{name}.forward takes {signature}, and the case's keywords are {given}; rename them, or {_ADVICE}"


def _fits(signature: inspect.Signature, inputs: Json) -> bool:
    try:
        bound = signature.bind(**inputs).arguments
    except TypeError:
        return False
    # A forward with **kwargs takes a misnamed first input, and fails later.
    has_extras = any(signature.parameters[key].kind is inspect.Parameter.VAR_KEYWORD for key in bound)
    return not has_extras or next(iter(signature.parameters)) in bound
