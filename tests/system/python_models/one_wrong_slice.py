"""A module whose result has any shape, and a patch that makes one slice of it wrong."""

import torch
from torch import nn


class Arrange(nn.Module):
    def __init__(self, form: str) -> None:
        super().__init__()
        self.form = form
        self.wrong: dict[int, int] = {}

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = x.tanh()
        if self.form == "tokens_first":
            y = y.transpose(0, 1)
        elif self.form == "folded":
            y = y.flatten(0, 1)
        elif self.form == "complex":
            y = torch.complex(y, y.square())
        if self.wrong:
            y[tuple(self.wrong.get(axis, slice(None)) for axis in range(y.dim()))] += 1
        return y


class Net(nn.Module):
    def __init__(self, wrong: list[list[int]], form: str = "same") -> None:
        """`wrong` has the slice as pairs of an axis and a position."""
        super().__init__()
        self.arrange = Arrange(form)
        self.planned = dict(wrong)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.arrange(x).abs()


def spoil(model: Net) -> None:
    model.arrange.wrong = model.planned
