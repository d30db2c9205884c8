"""A sampler whose steps magnify rounding. With --wrong-step, one update is slightly too large."""

import argparse

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--other-rounding", action="store_true")
parser.add_argument("--wrong-step", type=int)
arguments = parser.parse_args()


class Denoiser(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(16, 64), torch.nn.Linear(64, 16)

    def forward(self, x, step):
        hidden = self.up(x) * 20
        return self.down(hidden.double().sin().float() if arguments.other_rounding else hidden.sin())


torch.manual_seed(0)
denoiser, x = Denoiser(), torch.randn(1, 8, 16)
with torch.no_grad():
    for step in range(25):
        x = x / 2 + denoiser(x, step) * (1.001 if step == arguments.wrong_step else 1)
