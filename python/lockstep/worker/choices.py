"""Near ties. Argmax, top-k, rounding and thresholds turn one rounding error into a different choice.

The reference records the scores that each such operator sees, and a jittered forward measures their noise. A
variant then chooses by the reference's scores, for each row of its own that agrees with one of them within that
noise. Rows are matched by value, so it does not matter how the variant batches or shards them.
"""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .channel import Json

_RANKING = {"argmax", "argmin", "argsort", "max", "min", "sort", "topk"}
_ROUNDING = {"round", "floor", "ceil", "trunc", "sign"}
_THRESHOLDS = {"gt", "ge", "lt", "le"}
_CASTS = {"to", "type", "byte", "char", "short", "int", "long"}
# Beyond this many multiplications, a row is looked for only in the reference's call with the same number.
_MAX_SEARCH_COST = 1 << 30
# Scores with more noise than this share of their size would match anything.
_MAX_NOISE = 0.1

# By kind of operator, for each call: its rows of scores, and their noise.
Record = dict[str, list[tuple[torch.Tensor, torch.Tensor]]]


class Choices(TorchFunctionMode):
    """Handles the choices of one session, as each forward's request says.

    `record` keeps the scores. `repeat` makes the same choices again, and saves the scores and their noise if
    it is given a folder. `follow` reads those files.
    """

    def __init__(self) -> None:
        super().__init__()
        self._request: Json = {}
        self._record: Record = defaultdict(list)
        self._followed: list[Record] = []
        self._files: list[Path] = []
        self._calls: Counter[str] = Counter()
        self._flipped = 0

    def begin(self, forward: Json) -> contextlib.AbstractContextManager[object]:
        """Returns the context manager that the forward must run in."""
        self._request = forward["choices"] or {}
        self._calls.clear()
        self._flipped = 0
        action, folder = self._request.get("action"), self._request.get("folder")
        names = [f"{forward['input_seed']}-{sample}.pt" for sample in forward["samples"]]
        self._files = [Path(folder, name) for name in names] if folder else []
        if action == "record":
            self._record.clear()
        if action == "follow":
            self._followed = [
                torch.load(file, mmap=True, weights_only=True) for file in self._files if file.exists()
            ]
        return self if action and (action != "repeat" or self._record) else contextlib.nullcontext()

    def finish(self) -> Json:
        if self._files and self._request["action"] == "repeat":
            self._files[0].parent.mkdir(exist_ok=True)
            torch.save(dict(self._record), self._files[0])
        return {"choices": self._calls.total(), "flipped": self._flipped}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling() or not args or type(args[0]) is not torch.Tensor:
            return func(*args, **kwargs)
        scores = args[0]
        name = getattr(func, "__name__", "")
        kind = _kind_of(name.strip("_"), args, kwargs)
        if (
            kind is None
            or not scores.is_floating_point()
            or scores.numel() == 0
            or scores.is_nested
            or "out" in kwargs
        ):
            return func(*args, **kwargs)
        dim = _dim_of(name, args, kwargs) if kind == "ranking" else -1
        own = _as_rows(scores, dim).clone()
        result = func(*args, **kwargs)
        if kind == "cast" and not _is_coarse(result):
            return result

        self._calls[kind] += 1
        theirs = self._reference_rows(kind, self._calls[kind] - 1, own)
        if theirs is None:
            return result
        chosen = func(_from_rows(theirs, scores, dim), *args[1:], **kwargs)
        if isinstance(result, tuple):
            self._flipped += int(_as_rows(chosen[1] != result[1], dim).any(-1).sum())
            indices = chosen[1] if chosen[1].ndim == scores.ndim else chosen[1].unsqueeze(dim)
            return type(result)((scores.gather(dim, indices).reshape(result[0].shape), chosen[1]))
        self._flipped += int((chosen.float().nan_to_num() != result.float().nan_to_num()).sum())
        return result.copy_(chosen)

    def _reference_rows(self, kind: str, call: int, own: torch.Tensor) -> torch.Tensor | None:
        """Returns the scores to choose by, or None to keep the choice."""
        recorded = self._record[kind] if self._request["action"] != "follow" else []
        if self._request["action"] == "record":
            recorded.append((own.cpu(), torch.zeros(2)))
            return None
        if self._request["action"] == "repeat":
            if call >= len(recorded) or recorded[call][0].shape != own.shape:
                return None
            rows, noise = recorded[call]
            noise.copy_(_noise_of(rows, own.cpu()))
            return rows.to(own.device, copy=True)

        width = own.shape[1]
        # Tensor parallelism splits the rows that a quantiser rounds.
        calls = [
            (number, rows.reshape(-1, width), noise)
            for record in self._followed
            for number, (rows, noise) in enumerate(record.get(kind, ()))
            if rows.shape[1] == width or (kind != "ranking" and rows.shape[1] % width == 0)
        ]
        if len(own) * sum(rows.numel() for _, rows, _ in calls) > _MAX_SEARCH_COST:
            calls = [each for each in calls if each[0] == call]
        if not calls:
            return None
        rows = torch.cat([rows for _, rows, _ in calls]).to(own.device)
        noise = torch.cat([noise.expand(len(rows), 2) for _, rows, noise in calls]).to(own.device)
        nearest = _nearest_rows(own, rows)
        agrees = self._agrees(own, rows[nearest], noise[nearest])
        return torch.where(agrees[:, None], rows[nearest], own)

    def _agrees(self, own: torch.Tensor, rows: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        """Tells for each row whether its error is within the limit for a row of a tap."""
        own, rows = own.double(), rows.double()
        absolute, relative = (noise.double() * self._request["coarsening"]).split(1, dim=1)
        unit = torch.maximum(absolute, relative.clamp(min=self._request["epsilon"]) * rows.abs())
        error = torch.where(own == rows, 0, (own - rows) / unit)
        limit: float = 2 * self._request["factor"]
        return (
            (error.square().mean(1) <= limit**2)
            & (error.abs().amax(1) <= 3 * limit)
            & (relative[:, 0] <= _MAX_NOISE)
        )


def _kind_of(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    second = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("other"))
    if name in _RANKING:
        # Without a dim, `max` and `min` return no index.
        return "ranking" if args[0].ndim and (name not in ("max", "min") or isinstance(second, int)) else None
    if name in _ROUNDING or (name in _THRESHOLDS and isinstance(second, int | float)):
        return name
    return "cast" if name in _CASTS else None


def _is_coarse(result: object) -> bool:
    """True for integers and 8-bit floats."""
    if not isinstance(result, torch.Tensor) or result.is_complex():
        return False
    return not result.is_floating_point() or result.dtype.itemsize == 1


def _dim_of(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    place = 2 if name == "topk" else 1
    default = None if name in ("argmax", "argmin") else -1
    return args[place] if len(args) > place else kwargs.get("dim", kwargs.get("axis", default))


def _as_rows(values: torch.Tensor, dim: int | None) -> torch.Tensor:
    if dim is None or values.ndim == 0:
        return values.reshape(1, -1)
    moved = values.movedim(dim if -values.ndim <= dim < values.ndim else -1, -1)
    return moved.reshape(-1, moved.shape[-1])


def _from_rows(rows: torch.Tensor, like: torch.Tensor, dim: int | None) -> torch.Tensor:
    if dim is None or like.ndim == 0:
        return rows.reshape(like.shape)
    return rows.reshape(like.movedim(dim, -1).shape).movedim(-1, dim)


def _noise_of(rows: torch.Tensor, jittered: torch.Tensor) -> torch.Tensor:
    """Returns the typical absolute and relative change of a score. Medians leave out masks and outliers."""
    rows, jittered = rows.double(), jittered.double()
    is_score = rows.isfinite() & (rows != 0) & (rows != rows.min())
    if not is_score.any():
        return torch.zeros(2)
    change = (jittered - rows)[is_score].abs()
    # For normal noise, this multiple of the upper quartile is the standard deviation.
    return torch.stack([_upper_quartile(change), _upper_quartile(change / rows[is_score].abs())]) / 1.15


def _upper_quartile(values: torch.Tensor) -> torch.Tensor:
    return values.kthvalue((3 * len(values) + 3) // 4).values


def _nearest_rows(own: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    # Compressed, so that a mask constant does not decide the distance.
    own, rows = own.double().asinh().nan_to_num(0, 99, -99), rows.double().asinh().nan_to_num(0, 99, -99)
    return torch.cat(
        [torch.cdist(chunk, rows).argmin(1) for chunk in own.split(max(1, (1 << 24) // len(rows)))]
    )
