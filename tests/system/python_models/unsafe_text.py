"""A model whose module names, errors and stderr output look like markup, shell commands or paths."""

import os
import signal

import torch

TEXT = "</script><img src=x onerror=alert(1)> ]]> <!-- "
TEXT += "\x1b[31m\x07\x9b\u202e | ``` @team $(touch hit) [a](b) &amp;"
NAMES = [f"../../../escaped {TEXT}", "/tmp/absolute\nsecond line", ".."]


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        # add_module rejects names with dots.
        self._modules.update({name: torch.nn.Tanh() for name in NAMES})
        self.inner = torch.nn.Linear(8, 8)

    def forward(self, x):
        x = self.inner(x)
        for name in NAMES:
            x = self._modules[name](x)
        return x


def diverge(model):
    model._modules[NAMES[0]].register_forward_hook(lambda _module, _inputs, result: result * 2)


def fail(_model):
    raise ValueError(f"{TEXT} \x00 \udcff \uffff")


def die(_model):
    os.write(2, TEXT.encode() + b" \xff\xfe \xc0\x80 \xed\xa0\x80\n")
    os.kill(os.getpid(), signal.SIGKILL)
