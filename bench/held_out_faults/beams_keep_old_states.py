"""Beam search with a recurrent model, whose cache is its state.

The bug reorders only a cache under the name that attention models use, so the states stay with the old beams.
"""

import torch
from torch import Tensor, nn

BEAMS = 3
NEW_TOKENS = 5
VOCABULARY = 40
CACHE_NAMES = ("keys_and_values", "recurrent_state")


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 32)
        self.in_proj = nn.Linear(32, 64)
        self.norm = nn.RMSNorm(32)
        self.head = nn.Linear(32, VOCABULARY)

    def forward(self, ids: Tensor, cache: dict[str, Tensor]) -> Tensor:
        x = self.embed(ids)
        decay, value = self.in_proj(x).chunk(2, -1)
        state = cache.get("recurrent_state", torch.zeros_like(x[:, 0]))
        for position in range(ids.shape[1]):
            state = decay[:, position].sigmoid() * state + value[:, position]
        cache["recurrent_state"] = state
        logits: Tensor = self.head(self.norm(x[:, -1] + state))
        return logits


class BeamSearch(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = Recurrent()
        self.use_cache = False
        self.bug = False

    def reorder(self, cache: dict[str, Tensor], parents: Tensor) -> None:
        names = CACHE_NAMES[:1] if self.bug else CACHE_NAMES
        for name in cache.keys() & names:
            cache[name] = cache[name][parents]

    def forward(self, ids: Tensor) -> Tensor:
        batch = len(ids)
        beams = ids.repeat_interleave(BEAMS, 0)
        scores = self.model.head.weight.new_zeros(batch, BEAMS)
        scores[:, 1:] = -1e4  # The beams start equal, so only one may branch.
        offsets = BEAMS * torch.arange(batch, device=ids.device).unsqueeze(1)
        cache: dict[str, Tensor] = {}
        for _ in range(NEW_TOKENS):
            logits = self.model(beams[:, -1:] if cache else beams, cache if self.use_cache else {})
            candidates = scores.view(-1, 1) + logits.log_softmax(-1)
            scores, best = candidates.view(batch, -1).topk(BEAMS)
            parents = (offsets + best // VOCABULARY).flatten()
            beams = torch.cat([beams[parents], best.view(-1, 1) % VOCABULARY], 1)
            self.reorder(cache, parents)
        return scores


def enable_cache(model: BeamSearch, bug: bool) -> None:
    model.use_cache = True
    model.bug = bug
