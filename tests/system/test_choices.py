"""The worker's rule for near ties, on scores that are written out. No rank is launched."""

import pytest
import torch
from conftest import ROOT

# The first two tokens have nearly the same scores, but choose differently.
SCORES = torch.tensor([[1.0, 0.998], [0.998, 1.0], [2.0, 3.0], [5.0, 4.0]])


@pytest.fixture
def choose(tmp_path, monkeypatch):
    """Records a reference with a noise of 0.002. Returns a function that gives a variant's argmax."""
    monkeypatch.syspath_prepend(ROOT / "python")
    from lockstep.worker.choices import Choices

    choices = Choices(lambda: "router")

    def forward(action, scores):
        request = {"action": action, "folder": tmp_path, "factor": 3, "epsilon": 0.004, "coarsening": 1}
        with choices.begin({"choices": request, "input_seed": 0, "samples": [0]}):
            chosen = scores.argmax(-1)
        return chosen.tolist(), choices.finish()["flipped"]

    forward("record", SCORES)
    forward("repeat", SCORES + 0.002)
    return lambda scores: forward("follow", scores)


def test_a_tie_follows_its_own_token_even_if_another_tokens_scores_are_nearer(choose):
    assert choose(SCORES[[1, 1, 2, 3]]) == ([0, 1, 1, 0], 1)


def test_scores_beyond_the_noise_keep_their_own_choice(choose):
    assert choose(torch.cat([torch.tensor([[0.9, 1.1]]), SCORES[1:]])) == ([1, 1, 1, 0], 0)
