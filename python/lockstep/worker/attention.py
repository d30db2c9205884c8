"""Records the inputs of a reference's attention, so that `lockstep explain` can analyse a variant's."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class AttentionProbe(TorchFunctionMode):
    """Records the latest call of `scaled_dot_product_attention`."""

    _latest: dict[str, torch.Tensor] | None = None

    def __torch_function__(
        self,
        function: Callable[..., Any],
        _types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function is torch._C._nn.scaled_dot_product_attention and result.dim() == 4:
            given = {**dict(zip(("query", "key", "value"), args, strict=False)), **(kwargs or {})}
            queries = given["query"]
            if given.get("scale") is not None:
                queries = queries.double() * (given["scale"] * queries.shape[-1] ** 0.5)
            parts = {"queries": queries, "keys": given["key"], "values": given["value"], "attended": result}
            self._latest = {name: part.transpose(1, 2) for name, part in parts.items()}
        return result

    def take_latest(self) -> dict[str, torch.Tensor]:
        """Returns [batch, tokens, heads, channels] tensors.

        The queries are rescaled for the default scale.
        """
        latest, self._latest = self._latest, None
        return latest or {}
