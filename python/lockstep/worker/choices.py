"""Near ties. Argmax, top-k, rounding and thresholds turn one rounding error into a different choice.

The reference records the scores that each such operator sees, and a jittered forward measures their noise. A
variant then chooses by the reference's scores, for each row of its own that agrees with one of them within
that noise. Rows are also matched by value, so it does not matter how the variant batches or shards them.
"""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .channel import Json
from .score import Comparison, Score
from .tensors import weighted_sum

_RANKING = {"argmax", "argmin", "argsort", "max", "min", "median", "kthvalue", "sort", "topk"}
_ROUNDING = {
    "round",
    "floor",
    "ceil",
    "trunc",
    "sign",
    "bucketize",
    "searchsorted",
    "floordiv",
    "floor_divide",
    "fake_quantize_per_tensor_affine",
    "fake_quantize_per_channel_affine",
}
_THRESHOLDS = {"gt", "ge", "lt", "le", "eq"}
_CASTS = {"to", "type", "byte", "char", "short", "int", "long", "half", "bfloat16", "type_as"}
# Beyond this many multiplications, a row is looked for only in the reference's call with the same number.
_MAX_SEARCH_COST = 1 << 30
# Scores with more noise than this share of their size would match anything.
_MAX_NOISE = 0.1
# Values from this size on are mask constants, if they stand far above the other scores.
_MIN_MASK = 1024
# With this many scores, a correct variant's typical error is about that of the jitter, or less.
_STABLE_SCORES = 64
# One jittered forward may leave this many scores nearly unchanged by chance.
_FEW_SCORES = 4
# Exact scores must move this many times more often than rounding explains, to count as a fault.
_BEYOND_CHANCE = 512

# By kind of operator, for each call: its rows of scores, and their noise.
Record = dict[str, list[tuple[torch.Tensor, torch.Tensor]]]


class Choices(TorchFunctionMode):
    """Handles the choices of one session, as each forward's request says.

    `list` only reports them. `record` keeps the scores. `repeat` makes the same choices again, and saves the
    scores and their noise if it is given a folder. `follow` reads those files.
    """

    def __init__(self, latest_tap: Callable[[], str]) -> None:
        super().__init__()
        self._latest_tap = latest_tap
        self._tap_before_flip = ""
        # The bytes of a floating dtype that counts as quantised.
        self.coarse_size = 1
        # A ReLU's result has no jump at zero, but its gradient has.
        self.follows_relu = False
        self._made: list[tuple[str, int]] = []
        self._request: Json = {}
        self._record: Record = defaultdict(list)
        self._followed: list[Record] = []
        self._files: list[Path] = []
        self._calls: Counter[str] = Counter()
        self._flipped = 0
        self._overflows = False

    def begin(self, forward: Json) -> contextlib.AbstractContextManager[object]:
        """Returns the context manager that the forward must run in."""
        self._request = forward["choices"] or {}
        self._calls.clear()
        self._made, self._tap_before_flip = [], ""
        self._flipped, self._overflows = 0, False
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

    def save_record(self, file: Path) -> None:
        """A script needs a new process for each forward."""
        torch.save(dict(self._record), file)

    def load_record(self, file: Path) -> None:
        self._record.update(torch.load(file, weights_only=True))

    def finish(self) -> Json:
        if self._files and self._request["action"] == "repeat":
            self._files[0].parent.mkdir(exist_ok=True)
            torch.save(dict(self._record), self._files[0])
        return {
            "choices": self._made,
            "flipped": self._flipped,
            "tap_before_flip": self._tap_before_flip,
            "overflows": self._overflows,
            "has_few_scores": any(
                rows.numel() <= _FEW_SCORES for calls in self._record.values() for rows, _ in calls
            ),
        }

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if not args and "input" in kwargs and _kind_of(name, (kwargs["input"],), kwargs):
            args, kwargs = (kwargs["input"],), {key: kwargs[key] for key in kwargs if key != "input"}
        if not args or type(args[0]) is not torch.Tensor:
            return func(*args, **kwargs)
        scores = args[0]
        if self.follows_relu and name in ("relu", "relu_") and scores.requires_grad:
            return self._relu(scores, types, name == "relu_" or kwargs.get("inplace", False))
        if name == "item" and scores.is_floating_point() and scores.dtype.itemsize > 1:
            return Score.of(scores, self._compare)
        kind = _kind_of(name.strip("_"), args, kwargs)
        if (
            kind is None
            or not scores.is_floating_point()
            or scores.numel() == 0
            or scores.is_nested
            or "out" in kwargs
        ):
            return func(*args, **kwargs)
        if kind in _THRESHOLDS and len(args) > 1 and isinstance(args[1], torch.Tensor) and name != f"{kind}_":
            # Against a tensor, such as the k-th score, what decides is the difference.
            difference = torch.where(scores == args[1], 0, scores - args[1])
            return self.__torch_function__(getattr(torch, kind), types, (difference, 0))
        dim = _dim_of(name, args, kwargs) if kind == "ranking" else -1
        # An operator in place overwrites its scores.
        before = scores.detach().clone() if name.endswith("_") else scores.detach()
        result = func(*args, **kwargs)
        if kind == "cast" and not _is_coarse(result, scores, self.coarse_size):
            return result

        own = _as_rows(before, dim)
        self._calls[kind] += 1
        if self._request["action"] in ("list", "record"):
            self._overflows |= kind == "cast" and _has_overflowed(result.detach(), before)
            choice = result[1] if isinstance(result, tuple) else result
            # The same in every dtype.
            self._made.append((self._latest_tap(), hash(weighted_sum(choice)) % 2**63))
        if self._request["action"] == "list":
            return result
        theirs = self._reference_rows(kind, self._calls[kind] - 1, own)
        if theirs is None:
            return result
        chosen = func(_from_rows(theirs, scores, dim), *args[1:], **kwargs)
        if not self._flipped:
            self._tap_before_flip = self._latest_tap()
        if isinstance(result, tuple):
            self._flipped += int(_as_rows(chosen[1] != result[1], dim).any(-1).sum())
            indices = chosen[1] if chosen[1].ndim == scores.ndim else chosen[1].unsqueeze(dim)
            return type(result)((scores.gather(dim, indices).reshape(result[0].shape), chosen[1]))
        self._flipped += int((chosen.float().nan_to_num() != result.float().nan_to_num()).sum())
        # The gradient still goes through the operator itself.
        result.data.copy_(chosen)
        return result

    def _compare(self, compare: Comparison, score: Score, threshold: float) -> bool:
        result, action = compare(float(score), threshold), self._request.get("action")
        if action in ("list", "record"):
            self._made.append((self._latest_tap(), int(result)))
        if action in (None, "list"):
            return result
        self._calls["item"] += 1
        with torch._C.DisableTorchFunction():
            own = torch.tensor([[float(score)]], dtype=score.precision, device="cpu")
            theirs = self._reference_rows("item", self._calls["item"] - 1, own)
            chosen = result if theirs is None else compare(theirs.item(), threshold)
        self._tap_before_flip = self._tap_before_flip if self._flipped else self._latest_tap()
        self._flipped += chosen != result
        return chosen

    def _relu(self, scores: torch.Tensor, types: object, is_in_place: bool) -> torch.Tensor:
        is_off = self.__torch_function__(torch.le, types, (scores.detach(), 0))
        return scores.masked_fill_(is_off, 0) if is_in_place else scores.masked_fill(is_off, 0)

    def _reference_rows(self, kind: str, call: int, own: torch.Tensor) -> torch.Tensor | None:
        """Returns the scores to choose by, or None to keep the choice."""
        recorded = self._record[kind] if self._request["action"] != "follow" else []
        if self._request["action"] == "record":
            recorded.append((own.to("cpu", copy=True), torch.zeros(4)))
            return None
        if self._request["action"] == "repeat":
            if call >= len(recorded) or recorded[call][0].shape != own.shape:
                return None
            rows, noise = recorded[call]
            noise.copy_(noise.maximum(_noise_of(rows, own.cpu())))
            return rows.to(own.device, copy=True)
        return self._followed_rows(kind, call, own)

    def _followed_rows(self, kind: str, call: int, own: torch.Tensor) -> torch.Tensor | None:
        shape = own.shape
        # An operator that works on each element may see a flattened batch as one long row.
        for record in self._followed[:1] if kind != "ranking" else ():
            if call < len(record.get(kind, ())) and shape[1] % record[kind][call][0].shape[1] == 0:
                own = own.reshape(-1, record[kind][call][0].shape[1])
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
        rows, noise = _joined([each[1:] for each in calls], own.device)
        nearest = _nearest_rows(own, rows)
        chosen = self._where_tied(kind, own, rows[nearest], noise[nearest], own)
        # Among few scores, another token's row can be nearer by chance. So the same position comes first,
        # counted from either end in case the padding is trimmed.
        same = [each[1:] for each in calls if each[0] == call]
        length = len(own) // max(len(same), 1)
        for part in (slice(-length, None), slice(length)) if same else ():
            rows, noise = _joined([(rows[part], noise) for rows, noise in same], own.device)
            if len(rows) == len(own):
                chosen = self._where_tied(kind, own, rows, noise, chosen)
        return chosen.reshape(shape)

    def _where_tied(
        self, kind: str, own: torch.Tensor, rows: torch.Tensor, noise: torch.Tensor, others: torch.Tensor
    ) -> torch.Tensor:
        """Returns the reference's `rows` where `own` agrees with them, and `others` elsewhere."""
        agrees = self._agrees(own, rows, noise)[:, None]
        # A whole number that jitter leaves alone, such as a position or a distance of zero, is on the
        # boundary by design. Moving off it is no tie.
        moved = agrees & (noise[:, 3:] == 0) & _is_whole(rows) & (own != rows)
        by_chance = self._request["epsilon"] * rows.double().abs().nan_to_num(1, 1, 1).clamp(min=1).sum()
        if kind != "ranking" and moved.sum() > _BEYOND_CHANCE * by_chance:
            rows = torch.where(moved, own, rows)
        return torch.where(agrees, rows, others)

    def _agrees(self, own: torch.Tensor, rows: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        """Tells for each row whether its error is within the limit for a row of a tap."""
        own, rows = own.double(), rows.double()
        absolute, relative, own_rounding = noise[:, :3].double().split(1, dim=1)
        absolute, relative = absolute * self._request["coarsening"], relative * self._request["coarsening"]
        # Scores that the reference computes in float32 must not be rounded to half precision.
        epsilon = self._request["epsilon"]
        floor = (4 * own_rounding * self._request["coarsening"]).clamp(max=epsilon)
        # Without the usual floor, they need room for more half-precision roundings than the jitter's one.
        absolute = torch.where(floor < epsilon, 2 * absolute, absolute)
        floor = torch.where(absolute > 0, floor, own_rounding)
        error = torch.where(
            own == rows,
            0,
            (own - rows) / torch.maximum(absolute, torch.maximum(relative, floor) * rows.abs()),
        )
        ratios = error.square().mean(1).sqrt().nan_to_num(torch.inf)
        factor: float = self._request["factor"]
        # A fault that moves all scores a little leaves many rows within the limit for one.
        is_noise = ratios.median() <= (factor / 2 if own.numel() >= _STABLE_SCORES else factor)
        # Exact zeros, such as a ReLU's, mostly stay zero under rounding.
        is_noise &= (own[rows == 0] != 0).sum() <= 2 + (rows == 0).sum() / 2
        agrees: torch.Tensor = (
            is_noise
            & (ratios <= 2 * factor)
            & (error.abs().amax(1) <= 6 * factor)
            & (relative[:, 0] <= _MAX_NOISE)
        )
        return agrees


def _kind_of(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    second = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("other"))
    if name in _RANKING:
        # Without a dim, these return no index.
        return (
            "ranking"
            if args[0].ndim and (name not in ("max", "min", "median") or isinstance(second, int))
            else None
        )
    is_plain = isinstance(second, int | float) or (
        type(second) is torch.Tensor and second.is_floating_point()
    )
    if name in ("div", "divide") and kwargs.get("rounding_mode"):
        return "floor_divide"
    if name in _ROUNDING or (name in _THRESHOLDS and is_plain):
        return name
    return "cast" if name in _CASTS else None


def _is_coarse(result: object, scores: torch.Tensor, size: int) -> bool:
    """True for a cast to integers, or down to floats of at most `size` bytes."""
    if not isinstance(result, torch.Tensor) or result.is_complex():
        return False
    return not result.is_floating_point() or result.dtype.itemsize <= size < scores.dtype.itemsize


def _has_overflowed(result: torch.Tensor, scores: torch.Tensor) -> bool:
    """True if a cast wrapped a finite score around, or made it NaN or infinite."""
    is_near = (result.to(scores.device).float() - scores.float()).abs() <= 1 + scores.float().abs() / 2
    return result.dtype != torch.bool and bool((scores.isfinite() & ~is_near).any())


def _is_whole(scores: torch.Tensor) -> torch.Tensor:
    return scores.frac() == 0


def _dim_of(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    place = 2 if name in ("topk", "kthvalue") else 1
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
    """Returns the typical absolute and relative change of a score, the rounding of the scores' dtype, and
    whether jitter moved a whole number among them.

    Scores that no tap feeds, as positions are, have only that rounding.
    """
    rounding = torch.finfo(rows.dtype).eps / 2
    moves_whole = not torch.equal(rows[_is_whole(rows)], jittered[_is_whole(rows)])
    # The least of several scores may be a mask constant.
    is_score = rows.isfinite() & (rows != 0) & ((rows != rows.min()) | (rows.numel() == 1))
    large, small = is_score & (rows.abs() >= _MIN_MASK), is_score & (rows.abs() < _MIN_MASK)
    if large.any() and small.any() and rows[large].abs().min() > 16 * rows[small].abs().max():
        is_score = small
    if torch.equal(rows, jittered) or not is_score.any():
        return torch.tensor([0, 0, rounding, moves_whole])
    sizes, change = rows[is_score].double().abs(), (jittered.double() - rows.double())[is_score].abs()
    # For small scores, the absolute change would look like a large relative one.
    is_large = sizes >= _upper_quartile(sizes)
    # A single score may be near zero by chance, so its size says nothing.
    relative = _upper_quartile(change[is_large] / sizes[is_large]) if rows.numel() > 1 else 0
    # For normal noise, this multiple of the upper quartile is the standard deviation.
    return torch.tensor([_upper_quartile(change) / 1.15, relative / 1.15, rounding, moves_whole])


def _upper_quartile(values: torch.Tensor) -> torch.Tensor:
    return values.kthvalue((3 * len(values) + 3) // 4).values


def _joined(
    calls: list[tuple[torch.Tensor, torch.Tensor]], device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the rows of all calls, and the noise of each row."""
    noises = [noise.expand(len(rows), -1) for rows, noise in calls]
    return torch.cat([rows for rows, _ in calls]).to(device), torch.cat(noises).to(device)


def _nearest_rows(own: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    # Compressed, so that a mask constant does not decide the distance.
    own, rows = own.double().asinh().nan_to_num(0, 99, -99), rows.double().asinh().nan_to_num(0, 99, -99)
    return torch.cat(
        [torch.cdist(chunk, rows).argmin(1) for chunk in own.split(max(1, (1 << 24) // len(rows)))]
    )
