"""A small language model in the style of Megatron-LM. On one rank all its collectives do nothing."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from bench.training.parallel import ENGINE, collective, enter, leave

VOCABULARY, WIDTH, HEADS, KEY_HEADS, HEAD_WIDTH, EXPERTS, LORA_RANK = 48, 32, 4, 2, 8, 4, 4


def keep(module: nn.Module, name: str, dim: int, indices: Tensor) -> None:
    whole = getattr(module, name)
    setattr(
        module, name, nn.Parameter(whole.index_select(dim, indices.to(whole.device)), whole.requires_grad)
    )


def own_indices(count: int) -> Tensor:
    return ENGINE.tp.own(torch.arange(count), 0)


class Embedding(nn.Embedding):
    def forward(self, input: Tensor) -> Tensor:
        local = input - ENGINE.tp.rank * len(self.weight)
        is_own = (local >= 0) & (local < len(self.weight))
        return leave(functional.embedding(local * is_own, self.weight) * is_own[..., None])


class Row(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return leave(functional.linear(input, self.weight)) + self.bias


class Attention(nn.Module):
    def __init__(self, has_lora: bool) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, (HEADS + 2 * KEY_HEADS) * HEAD_WIDTH)
        self.q_norm = nn.LayerNorm(HEAD_WIDTH, bias=False)
        self.proj = Row(WIDTH, WIDTH)
        self.lora_a = nn.Linear(WIDTH, LORA_RANK, bias=False) if has_lora else None
        self.lora_b = nn.Linear(LORA_RANK, self.qkv.out_features, bias=False) if has_lora else None

    def own_rows(self) -> Tensor:
        """With more ranks than key heads, several ranks hold the same one."""
        tp = ENGINE.tp
        parts = min(tp.size, KEY_HEADS)
        keys = WIDTH + torch.arange(KEY_HEADS * HEAD_WIDTH).chunk(parts)[tp.rank * parts // tp.size]
        return torch.cat([own_indices(WIDTH), keys, keys + KEY_HEADS * HEAD_WIDTH])

    def shard(self) -> None:
        for module, name in ((self.qkv, "weight"), (self.qkv, "bias"), (self.lora_b, "weight")):
            if module is not None:
                keep(module, name, 0, self.own_rows())
        keep(self.proj, "weight", 1, own_indices(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        ring, x = ENGINE.ring, enter(x)
        fused = self.qkv(x) + (self.lora_b(self.lora_a(x)) if self.lora_a and self.lora_b else 0)
        heads = fused.unflatten(-1, (-1, HEAD_WIDTH))
        query, others = heads.tensor_split([HEADS // ENGINE.tp.size], 2)
        backward = ring.own if ENGINE.fault == "keys_from_own_queries" else ring.scatter_sum
        key, value = collective(others, ring.gather, backward).chunk(2, 2)
        places = [ENGINE.positions(key.shape[1], rank) for rank in range(ring.size)]
        is_visible = (places[ring.rank][:, None] >= torch.cat(places)).to(x.device)
        query, key, value = (each.transpose(1, 2) for each in (self.q_norm(query), key, value))
        attended = functional.scaled_dot_product_attention(query, key, value, is_visible, enable_gqa=True)
        result: Tensor = self.proj(attended.transpose(1, 2).flatten(2))
        return result


class Dense(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), Row(2 * WIDTH, WIDTH)

    def shard(self) -> None:
        for module, name, dim in ((self.up, "weight", 0), (self.up, "bias", 0), (self.down, "weight", 1)):
            keep(module, name, dim, own_indices(2 * WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.down(functional.gelu(self.up(enter(x))))
        return result


class Mixture(nn.Module):
    """Each token goes to two experts. `ep` shares the experts out, and `tp` replicates them."""

    def __init__(self) -> None:
        super().__init__()
        self.router = nn.Linear(WIDTH, EXPERTS, bias=False)
        self.experts = nn.ModuleDict({str(number): nn.Linear(WIDTH, WIDTH) for number in range(EXPERTS)})

    def shard(self) -> None:
        for number in range(EXPERTS):
            if number % ENGINE.ep.size != ENGINE.ep.rank:
                del self.experts[str(number)]

    def forward(self, x: Tensor) -> Tensor:
        ep = ENGINE.ep
        weights, chosen = self.router(x).softmax(-1).topk(2)
        if ENGINE.fault != "routing_weights_not_summed":
            weights = collective(weights, torch.clone, ep.sum)
        x = collective(x, torch.clone, ep.sum)
        total = 0 * x
        for number, expert in self.experts.items():
            rows, tokens, slots = (chosen == int(number)).nonzero(as_tuple=True)
            part = expert(x[rows, tokens]).tanh() * weights[rows, tokens, slots, None]
            total = total.index_put((rows, tokens), part, accumulate=True)
        return collective(total, ep.sum, torch.clone)


class Block(nn.Module):
    def __init__(self, mlp: Dense | Mixture, has_lora: bool) -> None:
        super().__init__()
        self.attn_norm, self.attn = nn.LayerNorm(WIDTH), Attention(has_lora)
        self.mlp_norm, self.mlp = nn.LayerNorm(WIDTH), mlp

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.attn_norm(x))
        result: Tensor = x + self.mlp(self.mlp_norm(x))
        return result


class Model(nn.Module):
    def __init__(self, experts: bool = False, lora: bool = False) -> None:
        super().__init__()
        self.embed = Embedding(VOCABULARY, WIDTH)
        mlps: list[Dense | Mixture] = [Dense(), Mixture() if experts else Dense()]
        self.blocks = nn.ModuleDict({str(number): Block(mlp, lora) for number, mlp in enumerate(mlps)})
        self.final_norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.embed.weight
        for name, weight in self.named_parameters():
            weight.requires_grad_(not lora or "lora" in name)

    def forward(self, x: Tensor) -> Tensor:
        """Runs this rank's pipeline stage, from token ids or activations to activations or logits."""
        tp, pp = ENGINE.tp, ENGINE.pp
        x = self.embed(x) if pp.rank == 0 else x
        # A reentrant checkpoint has a backward only if its input requires a gradient.
        if ENGINE.checkpoint and ENGINE.fault != "checkpoint_of_frozen_input":
            x.requires_grad_()
        for block in self.blocks.values():
            is_reentrant = ENGINE.checkpoint == "reentrant"
            x = checkpoint(block, x, use_reentrant=is_reentrant) if ENGINE.checkpoint else block(x)
        if pp.rank < pp.size - 1:
            return x
        x = self.final_norm(x)
        logits = self.head(x if ENGINE.fault == "head_input_not_summed" else enter(x))
        return collective(logits, lambda own: tp.gather(own, -1), lambda whole: tp.own(whole, -1))


def parallelize(model: Any, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    ENGINE.configure(mesh, options)
    keep(model.embed, "weight", 0, own_indices(VOCABULARY))
    model.head.weight = model.embed.weight
    for block in model.blocks.values():
        block.attn.shard()
        block.mlp.shard()
    if ENGINE.pp.size > 1 and ENGINE.pp.rank == 0:
        del model.blocks["1"], model.final_norm, model.head
    elif ENGINE.pp.size > 1:
        del model.blocks["0"], model.embed
