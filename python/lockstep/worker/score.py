"""A number from `Tensor.item()` whose comparisons are choices, as a step cache's against its threshold is."""

import operator
from collections.abc import Callable
from typing import Any

import torch

Comparison = Callable[[Any, Any], bool]


class Score(float):
    # Not `dtype`, which NumPy would read.
    precision: torch.dtype
    choose: Callable[[Comparison, "Score", float], bool]

    @staticmethod
    def of(tensor: torch.Tensor, choose: Callable[[Comparison, "Score", float], bool]) -> "Score":
        score = Score(tensor.item())
        score.precision, score.choose = tensor.dtype, choose
        return score

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return float, (float(self),)

    def _compare(self, compare: Comparison, other: Any) -> bool:
        is_number = isinstance(other, int | float)
        return self.choose(compare, self, float(other)) if is_number else compare(float(self), other)

    def __lt__(self, other: Any) -> bool:
        return self._compare(operator.lt, other)

    def __le__(self, other: Any) -> bool:
        return self._compare(operator.le, other)

    def __gt__(self, other: Any) -> bool:
        return self._compare(operator.gt, other)

    def __ge__(self, other: Any) -> bool:
        return self._compare(operator.ge, other)
