"""Writes a case that builds the model from its class, after trying that the class can be used so."""

import contextlib
import inspect
import json
import os
import site
import struct
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from ..script.names import Module, class_name
from ..worker.channel import Json
from ..worker.targets import resolve
from ..worker.transformers_config import build_from_settings, takes_config_object
from .inputs import describe_inputs
from .layouts import two_ranks
from .models import Arguments, Model
from .text import NeedsCommand, comment, entries, literal, plain, search_path
from .trials import Trials, find_batch

# transformers writes these into a config, but they do not describe the model.
_NOT_SETTINGS = (
    "architectures",
    "dtype",
    "torch_dtype",
    "transformers_version",
    "model_type",
    "_name_or_path",
)


def class_case(
    model: Model, seen: Json, run_at_import: set[str], request: Json
) -> tuple[list[str], list[str]]:
    """Returns the lines of `model`, and those after it. Raises NeedsCommand."""
    module, name = model.module, class_name(model.module)
    if model.first_call is None:
        raise NeedsCommand(f"it calls the parts of {name}, and not its forward")
    if model.construction is None or not model.construction.is_initialized:
        raise NeedsCommand(f"its {name} was copied or unpickled, not built")
    target, folders = _target(type(module), seen["file"], run_at_import)
    config = _config(module, model.construction.arguments)
    inputs = _by_name(module.forward, model.first_call, f"the forward of {name}")

    with _as_in_worker(type(module), target, Path(request["folder"])) as build:
        if _structure(_rebuilt(build, config)) != _structure(module):
            raise NeedsCommand(f"it changes its {name} after building it")
        trials = Trials(module, inputs, model.dtype())
        batch = find_batch(trials)
        matrix: Json = {"seed": [0], "dtype": trials.working_dtypes()}
        layout, adapter = two_ranks(module, trials)

    lines = entries({"python": literal(target), **search_path(folders), **adapter})
    if (checkpoint := model.construction.folder) and _holds_weights_of(checkpoint, module):
        stored = json.loads((checkpoint / "config.json").read_bytes())
        config = {key: value for key, value in config.items() if key not in stored or stored[key] != value}
        lines += entries({"weights": literal(checkpoint)})
    else:
        lines += ["  weights: random  # or a checkpoint with exactly this model's weights"]
    lines += ["  config:", *entries(config, 4)] if config else []

    if batch.axes:
        matrix["batch"] = [1, 2]
    elif not layout and seen["has_fused_attention"]:
        matrix["patch"] = ["none", "math_attention"]
    if layout:
        matrix["layout"] = [{}, layout]
    rest = describe_inputs(trials, batch, Path(request["folder"], "tensors"), request["tensor_file"])
    rest += comment(
        "Each combination of these is compared, module by module, with each sample alone on one rank."
    )
    rest += ["matrix:", *entries(matrix)]
    if not layout:
        rest += comment("For a `layout` of several ranks, give the model a `parallelize` function.", 2)
    return lines, rest


def _target(kind: type, script: str, run_at_import: set[str]) -> tuple[str, list[Path]]:
    """Returns the class's name in a case, and the folders that its import needs on the path."""
    if "<locals>" in kind.__qualname__:
        raise NeedsCommand(f"{kind.__name__} is defined in a function")
    owner = sys.modules.get(kind.__module__)
    file = script if kind.__module__ == "__main__" else getattr(owner, "__file__", None)
    if not file or not file.endswith(".py") or not Path(file).is_file():
        raise NeedsCommand(f"{kind.__name__} is not defined in a file that can be imported")
    if file in run_at_import:
        raise NeedsCommand(
            f"{kind.__name__} is defined in {Path(file).name}, which runs when it is imported: "
            'it has no `if __name__ == "__main__"` around its work'
        )
    name = getattr(getattr(owner, "__spec__", None), "name", "")
    folders, path = _own_folders(), Path(file).absolute()
    if not name or ("." not in name and path.name != "__init__.py" and not _is_installed(path)):
        return f"{path}:{kind.__qualname__}", [each for each in folders if each != path.parent]
    # A library's files move between releases, and its exports do not.
    package = name.partition(".")[0]
    is_exported = getattr(sys.modules.get(package), kind.__qualname__, None) is kind
    return f"{package if is_exported else name}:{kind.__qualname__}", folders


def _is_installed(path: Path) -> bool:
    roots = (str(Path(os.__file__).parent), site.getusersitepackages(), *site.getsitepackages())
    return any(path.is_relative_to(each) for each in roots)


def _own_folders() -> list[Path]:
    """Returns the entries of the script's path that gave it a module, other than the environment's own."""
    used: set[Path] = set()
    for module in list(sys.modules.values()):
        # A plain attribute access would make a lazy module load itself.
        spec = inspect.getattr_static(module, "__spec__", None)
        if isinstance(spec, ModuleSpec) and spec.origin and spec.has_location:
            depth = spec.name.count(".") + spec.origin.endswith("__init__.py")
            used.update(Path(spec.origin).absolute().parents[depth:][:1])
    folders = (Path(each).absolute() for each in sys.path)
    return [each for each in folders if each in used and not _is_installed(each)]


def _by_name(function: Callable[..., Any], arguments: Arguments, place: str, skip: int = 0) -> Json:
    """A case passes every argument by keyword."""
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    args, kwargs = arguments
    if len(args) > len(names) or any(each.kind is each.POSITIONAL_ONLY for each in parameters):
        raise NeedsCommand(f"{place} takes arguments that have no names")
    return dict(zip(names, args, strict=False)) | kwargs


def _config(module: Any, arguments: Arguments) -> Json:
    place = f"the constructor of {class_name(module)}"
    given = _by_name(type(module).__init__, arguments, place, skip=1)
    if takes_config_object(type(module), {}):
        settings = json.loads(module.config.to_json_string())
        if module.config._attn_implementation == "eager":
            settings["attn_implementation"] = "eager"
        given = {key: settings[key] for key in settings if key not in _NOT_SETTINGS} | given
        given.pop("config", None)
    return {key: plain(value, f"the argument '{key}' of {place}") for key, value in given.items()}


@contextlib.contextmanager
def _as_in_worker(kind: type, target: str, folder: Path) -> Iterator[Any]:
    """Yields the class. A worker runs elsewhere, and lacks the names set by the script's main part."""
    sys.dont_write_bytecode = True
    sys.argv[1:] = []
    os.chdir(folder)
    if kind.__module__ != "__main__":
        yield kind
        return
    try:
        imported = resolve(target)
    except SystemExit as error:
        raise NeedsCommand(f"the file of {kind.__name__} exits when it is imported") from error
    names, kept = vars(sys.modules["__main__"]), vars(sys.modules[imported.__module__])
    with mock.patch.dict(names, {key: names[key] for key in names if key in kept}, clear=True):
        yield imported


def _rebuilt(build: Any, config: Json) -> Any:
    def attempt() -> Any:
        settings = plain(config, "")
        return (
            build_from_settings(build, {}, settings) if takes_config_object(build, {}) else build(**settings)
        )

    # This takes no memory, but fails if the constructor reads a tensor's values.
    with contextlib.suppress(Exception), torch.device("meta"):
        return attempt()
    return attempt()


def _structure(model: Module) -> list[object]:
    """Includes diffusers' attention processors, which a script often replaces."""
    return [
        *(
            (path, class_name(each), type(vars(each).get("processor")).__name__)
            for path, each in model.named_modules()
        ),
        {name: each.shape for name, each in model.named_parameters(remove_duplicate=False)},
    ]


def _holds_weights_of(folder: Path, model: Module) -> bool:
    """False also where `from_pretrained` renames or drops weights, which a case does not."""
    stored: Json = {}
    for file in folder.glob("*.safetensors"):
        with file.open("rb") as stream:
            stored |= json.loads(stream.read(*struct.unpack("<Q", stream.read(8))))
    stored.pop("__metadata__", None)
    state = model.state_dict(keep_vars=True)
    if not stored or any(
        name not in state or list(state[name].shape) != stored[name]["shape"] for name in stored
    ):
        return False
    # Tied weights are stored once.
    return {id(state[name]) for name in stored} == {id(each) for each in state.values()}
