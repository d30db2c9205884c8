"""The rules that comparison scripts commonly use, applied to activation files without lockstep's code."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import h5py  # type: ignore[import-untyped]
import torch


def equal_means(variant: torch.Tensor, reference: torch.Tensor) -> bool:
    return bool(variant.float().mean() == reference.float().mean())


def assert_close_passes(variant: torch.Tensor, reference: torch.Tensor) -> bool:
    try:
        torch.testing.assert_close(variant, reference)
    except AssertionError:
        return False
    return True


def within_a_hundredth(variant: torch.Tensor, reference: torch.Tensor) -> bool:
    return bool((variant.float() - reference.float()).abs().max() <= 1e-2)


@dataclass(frozen=True)
class Rule:
    name: str
    agrees: Callable[[torch.Tensor, torch.Tensor], bool]
    every_tap: bool


RULES = [
    Rule("equal means, every tap", equal_means, every_tap=True),
    Rule("equal means, output", equal_means, every_tap=False),
    Rule("assert_close, every tap", assert_close_passes, every_tap=True),
    Rule("assert_close, output", assert_close_passes, every_tap=False),
    Rule("1e-2, output", within_a_hundredth, every_tap=False),
]


class Activations:
    """One file's taps, each read once."""

    def __init__(self, path: Path) -> None:
        self.file = h5py.File(path)
        self.order: list[str] = [name.decode() for name in self.file.attrs["tap_order"]]
        self.samples = [self.file[f"samples/{sample}/taps"] for sample in self.file["samples"]]
        self.tap = cache(self.read)

    def read(self, name: str) -> list[torch.Tensor]:
        tensors = []
        for sample in self.samples:
            dataset = sample[name]
            tensor = torch.from_numpy(dataset[()])
            # h5py widens bfloat16, and assert_close takes its tolerances from the dtype.
            if tensor.dtype == torch.float32 and dataset.id.get_type().get_size() == 2:
                tensor = tensor.bfloat16()
            tensors.append(torch.view_as_real(tensor) if tensor.is_complex() else tensor)
        return tensors

    def close(self) -> None:
        self.tap.cache_clear()
        self.file.close()


def first_failure(rule: Rule, variant: Activations, reference: Activations, trimmed: bool) -> str | None:
    """The first tap that `rule` rejects in any sample."""
    for name in reference.order:
        if not rule.every_tap and not name.startswith("output"):
            continue
        for ours, theirs in zip(variant.tap(name), reference.tap(name), strict=True):
            # Positions that `padding: trim` cut are stored as zeros, and no script would compare them.
            pair = (ours[ours != 0], theirs[ours != 0]) if trimmed else (ours, theirs)
            if not torch.equal(*pair) and not rule.agrees(*pair):
                return name
    return None
