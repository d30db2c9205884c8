"""Builds a class of transformers, which takes one config object, from a case's settings."""

import difflib
import inspect
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .channel import Json
from .failure import UsageError

# The matrix decides the dtype. These would round the weights of a model before that.
_DTYPE_KEYS = ("dtype", "torch_dtype")
_SIMILARITY = 0.7


def takes_config_object(build: Any, given: Json) -> bool:
    """False for a subclass with arguments of its own, which is built like any other class."""
    if _is_auto_class(build):
        return True
    if not _is_subclass(build, "transformers.modeling_utils", "PreTrainedModel") or "config" in given:
        return False
    config = inspect.signature(build).parameters.get("config")
    if config is None or build.config_class is None:
        return False
    return config.default is config.empty or bool(build.__init__.__module__.startswith("transformers."))


def build_from_settings(build: Any, stored: Json, given: Json) -> Any:
    """`stored` is a checkpoint's config.json, and `given` the case's `config`."""
    settings = _merged(stored, given)
    is_auto = _is_auto_class(build)
    model_type = settings.pop("model_type", None)
    config_class = _config_class_of(build, model_type) if is_auto else build.config_class
    # Some classes have arguments beside the config, such as `add_pooling_layer`.
    parameters = {} if is_auto else inspect.signature(build).parameters
    arguments = {key: settings.pop(key) for key in given if key in parameters and key in settings}
    config = config_class(**settings)
    _check_spelling(config, {key: given[key] for key in given if key not in arguments}, stored, "config")
    return build.from_config(config) if is_auto else build(config, **arguments)


def _is_subclass(build: Any, module: str, name: str) -> bool:
    base = getattr(sys.modules.get(module), name, None)
    return base is not None and isinstance(build, type) and issubclass(build, base)


def _is_auto_class(build: Any) -> bool:
    return _is_subclass(build, "transformers.models.auto.auto_factory", "_BaseAutoModelClass")


def _config_class_of(auto_class: Any, model_type: object) -> Any:
    known = sys.modules["transformers"].CONFIG_MAPPING
    if model_type is None:
        raise UsageError(f"{auto_class.__name__} needs 'model_type' in 'config', such as 'model_type: llama'")
    if model_type not in known:
        close = difflib.get_close_matches(str(model_type), list(known.keys()), 1)
        hint = f"; did you mean '{close[0]}'?" if close else ""
        raise UsageError(f"transformers has no model_type '{model_type}'{hint}")
    return known[model_type]


def _merged(stored: Json, given: Json) -> Json:
    """Sub-configs, such as `text_config`, are overridden key by key."""
    settings = {}
    for key, value in (stored | given).items():
        if key.endswith("_config") and isinstance(value, dict):
            settings[key] = _merged(stored.get(key) or {}, given.get(key, {}))
        elif key not in _DTYPE_KEYS:
            settings[key] = _with_special_floats(value)
    return settings


def _with_special_floats(value: Any) -> Any:
    """config.json has an infinity as {"__float__": "Infinity"}."""
    if isinstance(value, list):
        return [_with_special_floats(each) for each in value]
    return float(value["__float__"]) if isinstance(value, dict) and list(value) == ["__float__"] else value


def _check_spelling(config: Any, given: Json, stored: Json, section: str) -> None:
    """The library keeps any unknown key, and some models read such keys, so only a near miss is refused."""
    config_class: Any = type(config)
    known = {name for each in config_class.__mro__ for name in inspect.signature(each.__init__).parameters}
    known |= {*config_class.attribute_map, *config_class.attribute_map.values(), *stored}
    known |= {"attn_implementation", "num_labels", "rope_theta"}
    for key, value in given.items():
        part = vars(config).get(key)
        if isinstance(value, Mapping) and hasattr(part, "attribute_map"):
            _check_spelling(part, dict(value), stored.get(key) or {}, f"{section}.{key}")
        if key in known or key not in vars(config) or hasattr(config_class, key):
            continue
        unset = sorted(known - {"self", "args", "kwargs", *given})
        close = difflib.get_close_matches(key, unset, 1, _SIMILARITY)
        if close and not _is_read_by_model(config_class, key):
            raise UsageError(
                f"{config_class.__name__} has no '{key}' (in '{section}'); did you mean '{close[0]}'?"
            )


def _is_read_by_model(config_class: type, key: str) -> bool:
    """A model's code is in the folder of its config class."""
    use = re.compile(rf"""[."']{re.escape(key)}\b""".encode())
    return any(
        use.search(file.read_bytes()) for file in Path(inspect.getfile(config_class)).parent.glob("*.py")
    )
