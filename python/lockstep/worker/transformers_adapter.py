"""`parallelize: transformers`: that library's own tensor, expert and pipeline parallelism.

`from_pretrained` distributes an untied model, loads its weights and ties them. Here the model has its weights
already, so the same step of the library shards them. lockstep only supplies the library's meshes.
"""

import importlib
import sys
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh

from .channel import Json
from .failure import UsageError
from .placements import Parallelized

_OPTIONS = ("tp_plan", "ep_plan", "ep_implementation")


def parallelize(model: Any, mesh: DeviceMesh, layout: Json) -> Parallelized:
    modeling = sys.modules.get("transformers.modeling_utils")
    if modeling is None or not isinstance(model, modeling.PreTrainedModel):
        raise UsageError(
            f"'parallelize: transformers' needs a transformers model, not a {type(model).__name__}"
        )
    options = layout.get("options", {})
    if unknown := sorted(set(options) - set(_OPTIONS)):
        raise UsageError(f"'parallelize: transformers' takes the options {_OPTIONS}, but not '{unknown[0]}'")
    tp, ep, pp = (layout.get(axis, 1) for axis in ("tp", "ep", "pp"))
    if tp * ep * pp == 1:
        if options:
            raise UsageError(f"the options {sorted(options)} need 'tp', 'ep' or 'pp'")
        return Parallelized(model)

    config_class, meshes_class = _library_classes()
    # The library puts experts on its tensor-parallel ranks. An empty plan leaves the other weights whole.
    defaults: Json = {"tp_plan": {}} if ep > 1 else {}
    config = config_class(tp_size=tp * ep, ep_size=ep, pp_size=pp, **defaults | options)
    _untie(model)
    model = model.maybe_distribute_model(model, config, meshes_class(*_meshes(mesh, tp, ep, pp)))
    model.tie_weights(recompute_mapping=False)
    return Parallelized(model)


def _library_classes() -> tuple[Any, Any]:
    try:
        config = importlib.import_module("transformers.distributed").DistributedConfig
        return config, importlib.import_module("transformers.distributed.utils").TransformersDeviceMesh
    except (ImportError, AttributeError) as error:
        version = sys.modules["transformers"].__version__
        raise UsageError(
            f"transformers {version} lacks the interface that 'parallelize: transformers' uses; 5.24 has it"
        ) from error


def _meshes(mesh: DeviceMesh, tp: int, ep: int, pp: int) -> tuple[DeviceMesh, DeviceMesh]:
    """The library's views of the ranks for dense weights and for experts. Its replicas are `dp`."""
    ranks = mesh.mesh.reshape(-1, ep, pp, tp).permute(2, 0, 1, 3)
    dense, experts = ranks.reshape(pp, -1, 1, ep * tp), ranks.transpose(2, 3)
    return (
        DeviceMesh(mesh.device_type, dense, mesh_dim_names=("pp", "dp_replicate", "fsdp", "tp")),
        DeviceMesh(mesh.device_type, experts, mesh_dim_names=("pp", "dp_replicate", "efsdp", "ep")),
    )


def _untie(model: Any) -> None:
    for name in model.all_tied_weights_keys:
        path, _, leaf = name.rpartition(".")
        module = model.get_submodule(path)
        if isinstance(weight := getattr(module, leaf), torch.nn.Parameter):
            setattr(module, leaf, torch.nn.Parameter(weight.data, weight.requires_grad))
