"""The training step of the small engine: micro-batches, a pipeline, the reductions, and AdamW with ZeRO-1."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional

from bench.training.model import HEAD_WIDTH, HEADS, KEY_HEADS, WIDTH
from bench.training.parallel import ENGINE

_SHARDED = ("embed.", "head.", "qkv.", "lora_b.", "proj.weight", "up.", "down.weight")


def _is_sharded(name: str) -> bool:
    return any(part in name for part in _SHARDED)


def _run_micro_batch(model: Any, tokens: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Returns the loss of each token."""
    pp = ENGINE.pp
    x = tokens
    if pp.rank > 0:
        length = tokens.shape[1] // (ENGINE.tp.size if ENGINE.sequence else 1)
        x = next(model.parameters()).new_empty(len(tokens), length, WIDTH)
        dist.recv(x, pp.global_rank(0))
        x.requires_grad_()
    result = model(x)
    if pp.rank < pp.size - 1:
        dist.send(result.detach(), pp.global_rank(1))
        gradient = torch.empty_like(result)
        dist.recv(gradient, pp.global_rank(1))
        result.backward(gradient)
        return torch.zeros(tokens.shape, device=tokens.device)
    wide = result.to(torch.promote_types(result.dtype, torch.float32))
    losses = functional.cross_entropy(wide.transpose(1, 2), labels, reduction="none")
    if losses.requires_grad:
        (losses * weights).sum().backward()
    if pp.rank > 0 and x.grad is not None:
        dist.send(x.grad, pp.global_rank(0))
    return losses.detach()


def _token_weights(real: Tensor, own: Tensor, count: Tensor) -> Tensor:
    """Takes a micro-batch's mask, and the number of tokens on this rank and on all."""
    copies = ENGINE.dp.size * ENGINE.ring.size
    divisor = {
        "mean_of_each_micro_batch": real.sum() * ENGINE.micro_batches * copies,
        "mean_of_each_rank": own * copies,
        "divided_by_micro_batches": count * ENGINE.micro_batches,
        "loss_times_ring": count / ENGINE.ring.size,
    }.get(ENGINE.fault, count)
    return real.double() * ENGINE.loss_scale / divisor


def _is_partial_over_tp(name: str) -> bool:
    if ENGINE.fault == "final_norm_not_summed" and name.startswith("final_norm"):
        return False
    if ENGINE.fault == "router_not_summed" and "router" in name:
        return False
    sees_own_heads = "lora_a" in name or ("q_norm" in name and ENGINE.fault != "head_norm_not_summed")
    return sees_own_heads or (ENGINE.sequence and not _is_sharded(name))


def _reduce(model: Any) -> None:
    tp = ENGINE.tp
    for name, weight in model.named_parameters():
        if (gradient := weight.grad) is None:
            continue
        if _is_partial_over_tp(name):
            gradient = tp.sum(gradient) / (tp.size if ENGINE.fault == "norms_averaged" else 1)
        if (
            tp.size > KEY_HEADS
            and (".qkv." in name or ".lora_b." in name)
            and ENGINE.fault != "shared_keys_not_summed"
        ):
            rows = model.get_submodule(name.rsplit(".", 2)[0]).own_rows().to(gradient.device)
            whole = gradient.new_zeros((HEADS + 2 * KEY_HEADS) * HEAD_WIDTH, *gradient.shape[1:])
            gradient = tp.sum(whole.index_copy(0, rows, gradient))[rows]
        if name in ("embed.weight", "head.weight") and ENGINE.fault != "tied_stages_not_summed":
            gradient = ENGINE.pp.sum(gradient)
        wire = torch.bfloat16 if ENGINE.fault == "reduced_in_bfloat16" else gradient.dtype
        gradient = ENGINE.dp.sum(ENGINE.ring.sum(gradient).to(wire))
        weight.grad = gradient.to(weight.dtype) / ENGINE.loss_scale


def _backward(model: Any, inputs: dict[str, Tensor]) -> Tensor:
    """Returns the mean loss of the whole batch, which is right under every fault."""
    places = ENGINE.positions(inputs["tokens"].shape[1], ENGINE.ring.rank)
    tokens, labels, real = (inputs[name][:, places] for name in ("tokens", "labels", "mask"))
    count = ENGINE.dp.sum(ENGINE.ring.sum(real.sum()))
    total = tokens.new_zeros((), dtype=torch.float64)
    for own_tokens, own_labels, own_real in zip(
        *(each.chunk(ENGINE.micro_batches) for each in (tokens, labels, real)), strict=True
    ):
        losses = _run_micro_batch(model, own_tokens, own_labels, _token_weights(own_real, real.sum(), count))
        total += (losses * own_real).sum()
    loss = ENGINE.pp.sum(ENGINE.dp.sum(ENGINE.ring.sum(total))) / count
    return loss.to(torch.promote_types(next(model.parameters()).dtype, torch.float32))


def gradients(model: Any, inputs: dict[str, Tensor]) -> Tensor:
    loss = _backward(model, inputs)
    _reduce(model)
    return loss


def _clip(model: Any) -> None:
    """Not under `ep`. The last pipeline stage's copy of the tied embedding does not count."""
    weights = [(name, weight) for name, weight in model.named_parameters() if name != "head.weight"]
    squares = [(name, weight.grad.double().square().sum()) for name, weight in weights]
    sharded = torch.stack([each for name, each in squares if _is_sharded(name)]).sum()
    whole = torch.stack([each for name, each in squares if not _is_sharded(name)]).sum()
    of_stage = whole + (sharded if ENGINE.fault == "clipped_by_own_norm" else ENGINE.tp.sum(sharded))
    norm = ENGINE.pp.sum(of_stage).sqrt()
    for weight in model.parameters():
        weight.grad *= (0.1 / norm).clamp(max=1)


def with_optimizer(model: Any, inputs: dict[str, Tensor]) -> Tensor:
    dp, weights = ENGINE.dp, list(model.parameters())
    owned = weights[dp.rank :: dp.size] if ENGINE.zero else weights
    decay = 0 if ENGINE.fault == "no_decay_on_rank_1" and dp.rank == 1 else 0.1
    optimizer = torch.optim.AdamW(owned, lr=0.01, weight_decay=decay, eps=1e-6)
    loss = _backward(model, inputs)
    if ENGINE.fault == "step_before_reduction":
        optimizer.step()
    _reduce(model)
    _clip(model)
    if ENGINE.fault != "step_before_reduction":
        optimizer.step()
    gathered = weights[:-1] if ENGINE.fault == "last_parameter_not_gathered" else weights
    for index, weight in enumerate(gathered if ENGINE.zero else ()):
        dist.broadcast(weight.data, dp.global_rank(index), dp.group)
    model.zero_grad()
    return loss
