"""Small transformers models, run by the parallel and serving code of transformers and torch."""

import torch
import transformers
from torch.distributed import pipelining
from torch.distributed.tensor.experimental._context_parallel import _attention as context
from torch.distributed.tensor.experimental._context_parallel import _HeadTailLoadBalancer


def call(model, inputs):
    """A patch or a layout sets `serve`, to compute the same logits in another way."""
    return model.serve(**inputs) if hasattr(model, "serve") else model(**inputs).logits


def decode(model, cached_tokens=None):
    def serve(input_ids):
        cache = transformers.DynamicCache(config=model.config)
        steps = []
        for position, token in enumerate(input_ids.split(1, dim=1)):
            steps.append(model(token, None, torch.full_like(token, position), cache, use_cache=True).logits)
            if cached_tokens is not None and position >= cached_tokens:
                cache.crop(-1)
        return torch.cat(steps, dim=1)

    model.serve = serve


def decode_with_short_cache(model):
    decode(model, cached_tokens=4)


def pack(model, marks_starts=True):
    """transformers finds where the samples of a row start from their positions."""

    def serve(input_ids, attention_mask):
        real = attention_mask.bool()
        positions = (real.cumsum(1) - 1)[real][None]
        mask = None if marks_starts else torch.ones_like(positions)
        packed = model(input_ids[real][None], mask, positions).logits[0]
        logits = packed.new_zeros(*real.shape, packed.shape[-1])
        logits[real] = packed
        return logits

    model.serve = serve


def pack_without_boundaries(model):
    pack(model, marks_starts=False)


def balance_context(model, mesh, options):
    """torch's load balancer and ring attention. torch has no CPU entry point for the latter."""
    ring = mesh["ring"]

    def attend(module, query, key, value, _mask, scaling, **_):
        key, value = (each.repeat_interleave(module.num_key_value_groups, 1) for each in (key, value))
        kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        result = context._templated_ring_attention(
            ring.get_group(), 2, kernel, query, key, value, is_causal=True, scale=scaling
        )
        return result[0].transpose(1, 2), None

    def serve(input_ids):
        length = input_ids.shape[1]
        balancer = _HeadTailLoadBalancer(length, ring.size(), input_ids.device)
        whole = [input_ids, torch.arange(length).repeat(len(input_ids), 1)]
        tokens, positions = context._context_parallel_shard(ring, whole, [1, 1], balancer)
        if options.get("contiguous_positions"):
            positions = whole[1].chunk(ring.size(), 1)[ring.get_local_rank()]
        logits = model(tokens, position_ids=positions).logits
        return context.context_parallel_unshard(ring, [logits], [1], balancer)[0]

    transformers.AttentionInterface.register("ring", attend)
    model.set_attn_implementation("ring")
    model.serve = serve


class Stage(torch.nn.Module):
    def __init__(self, model, is_first):
        super().__init__()
        self.model, self.is_first = model, is_first

    def forward(self, values):
        if self.is_first:
            return self.model.model(values).last_hidden_state
        return self.model(inputs_embeds=values).logits


def pipeline(model, mesh, options):
    """Two stages under torch's GPipe schedule, a sample to a micro-batch. Only the last has the result."""
    index = mesh.get_local_rank("pp")
    model.model.layers = OwnLayers({str(index): model.model.layers[index]})
    if index == 0:
        model.model.norm = torch.nn.Identity()
    module = Stage(model, index == 0)
    if options.get("half_precision_link") and index == 0:
        module.register_forward_hook(lambda _module, _inputs, sent: sent.half().to(sent.dtype))
    stage = pipelining.PipelineStage(module, index, 2, torch.device("cpu"), group=mesh.get_group("pp"))
    schedule = pipelining.ScheduleGPipe(stage, n_microbatches=2)
    model.serve = lambda input_ids: schedule.eval(input_ids) if index == 0 else schedule.eval()


class OwnLayers(torch.nn.ModuleDict):
    """Keeps a layer's number, which a shorter list would change. The model loops over a slice of it."""

    def __getitem__(self, _range):
        return list(self.values())
