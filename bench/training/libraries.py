"""Trains models of transformers and diffusers with torch's own tools."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed import pipelining
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import apply_activation_checkpointing
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn import functional


def checkpoint_blocks(model: nn.Module) -> None:
    apply_activation_checkpointing(
        model, check_fn=lambda each: type(each).__name__.endswith(("Layer", "Block"))
    )


def fuse_projections(model: Any) -> None:
    model.fuse_qkv_projections()


def _loss(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(
        logits.to(torch.promote_types(logits.dtype, torch.float32)).transpose(1, 2), labels
    )


class _Stage(nn.Module):
    """The first or the second half of a Llama. Each rank keeps all the modules."""

    def __init__(self, model: Any, index: int) -> None:
        super().__init__()
        self.model, self.index = model, index

    def forward(self, x: Tensor) -> Any:
        inner = self.model.model
        x = inner.embed_tokens(x) if self.index == 0 else x
        angles = inner.rotary_emb(x, torch.arange(x.shape[1], device=x.device)[None])
        x = inner.layers[self.index](x, position_embeddings=angles)
        return x if self.index == 0 else self.model.lm_head(inner.norm(x))


def parallelize(model: Any, mesh: DeviceMesh, options: dict[str, Any]) -> Any:
    axes = [axis for axis in mesh.mesh_dim_names or () if mesh[axis].size() > 1]
    if "fsdp" in axes:
        for module in (*model.model.layers, model):
            fully_shard(module, mesh=mesh["dp", "fsdp"])
    elif "dp" in axes:
        return nn.parallel.DistributedDataParallel(model, process_group=mesh.get_group("dp"))
    elif "pp" in axes:
        index = mesh.get_local_rank("pp")
        stage = pipelining.PipelineStage(
            _Stage(model, index), index, 2, torch.device("cpu"), group=mesh.get_group("pp")
        )
        model.schedule = getattr(pipelining, f"Schedule{options['schedule']}")(stage, 2, _loss)
        model.is_last = index == 1
    return model


def step(model: Any, inputs: dict[str, Any]) -> Tensor | None:
    tokens = inputs["input_ids"]
    labels = tokens.roll(-1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    losses: list[Tensor] = []
    if not hasattr(model, "schedule"):
        losses.append(_loss(model(tokens, use_cache=False).logits, labels))
        losses[0].backward()
    elif model.is_last:
        model.schedule.step(target=labels, losses=losses)
    else:
        model.schedule.step(tokens)
    optimizer.step()
    optimizer.zero_grad()
    return torch.stack(losses).mean() if losses else None
