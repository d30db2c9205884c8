"""The results of a run, as run.json has them. A result is true only if it passed."""

import collections
import json
import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from .program import LockstepError, program_path
from .trace import TapMetrics, from_json, read_metrics, read_tensor

if TYPE_CHECKING:
    import torch

_SCHEMA = 1
_FAILURES_SHOWN = 10

Status = Literal["pass", "xfail", "skipped", "diverged", "xpass", "error", "crashed", "timeout", "not_run"]


@dataclass(frozen=True)
class Divergence:
    """The first tap that differs from the reference's."""

    tap: str
    sample: int
    ranks: tuple[int, ...]
    noise_ratio: float | None
    relative_error: float | None
    kind: str
    detail: str
    in_twin: bool
    # Older runs lack these.
    in_warm_up: bool = False
    of_parameter: bool = False
    key: str | None = None
    largest_error: float | None = None
    step: int | None = None
    branch: str | None = None
    changed_state: list[str] | None = field(default=None, hash=False)

    def __str__(self) -> str:
        tap = f"{self.tap} ({self.key})" if self.key else self.tap
        if self.step is not None:
            tap += f" (step {self.step}{f', branch {self.branch}' if self.branch else ''})"
        batch = "the batch that starts at " if self.of_parameter else ""
        ranks = f", rank{'s' * (len(self.ranks) > 1)} {', '.join(map(str, self.ranks))}" if self.ranks else ""
        return f"{tap}, {batch}sample {self.sample}{ranks}"


@dataclass(frozen=True)
class TapCounts:
    compared: int
    unaligned: int
    missing: int
    inconclusive: int


@dataclass(frozen=True, repr=False)
class Combination:
    """One cell of a case's matrix, and its verdict."""

    id: str
    case: str
    preset: str
    seed: int
    dtype: str
    batch: int
    padding: str
    patch: str
    layout: dict[str, Any]
    status: Status
    reason: str | None
    seconds: float | None
    taps: TapCounts | None
    noise_ratio: float | None
    first_divergence: Divergence | None
    rerun: str
    folder: Path
    # As in run.json: the error of each step of a loop, and the figures of an approximate patch.
    steps: list[dict[str, Any]] | None = None
    approximate: dict[str, Any] | None = None

    @property
    def ok(self) -> bool:
        """True for a pass, and for a divergence that the case expects."""
        return self.status in ("pass", "xfail")

    def metrics(self, sample: int | None = None, *, twin: bool = False) -> dict[str, TapMetrics]:
        """Returns each tap's metrics, in forward order: those of `sample`, or else of its worst sample."""
        metrics = read_metrics(self.folder, self.id, sample=sample, twin=twin)
        # An empty result would pass any check of the form `all(... for each in metrics)`.
        if not metrics:
            raise LockstepError(f"{self.id} has no metrics; its status is {self.status}: {self.reason}")
        return metrics

    def variant(
        self, tap: str, sample: int = 0, *, rank: int | None = None, twin: bool = False
    ) -> "torch.Tensor":
        """Loads a tap as this combination computed it. `rank` selects a piece that is stored apart."""
        return read_tensor(self.folder, self.id, tap, sample=sample, rank=rank, twin=twin)

    def reference(self, tap: str, sample: int = 0, *, twin: bool = False) -> "torch.Tensor":
        """Loads the tensor that the variant's was compared with."""
        return read_tensor(self.folder, self.id, tap, side="reference", sample=sample, twin=twin)

    def oracle(self, tap: str, sample: int = 0, *, twin: bool = False) -> "torch.Tensor":
        """Loads a tap of the reference that ran in higher precision."""
        return read_tensor(self.folder, self.id, tap, side="oracle", sample=sample, twin=twin)

    def __bool__(self) -> bool:
        return self.ok

    def __hash__(self) -> int:
        return hash((self.folder, self.id))

    def __repr__(self) -> str:
        first = f" at {self.first_divergence.tap}" if self.first_divergence else ""
        return f"<Combination {self.id}: {self.status}{first}>"

    def __str__(self) -> str:
        return f"{self.status} {self.id}\n{self._details()}".rstrip()

    def _details(self) -> str:
        """The same lines as in the summary of `lockstep run`."""
        first = self.first_divergence
        rows = {}
        if first:
            error = "" if first.relative_error is None else f"; relative error {first.relative_error:.2g}"
            rows["first"] = str(first)
            rows["off by"] = first.detail + error
            rows["kind"] = first.kind + (", found in the float32 twin" if first.in_twin else "")
        if self.reason and not (first and self.reason.endswith(first.detail)):
            rows["known" if self.status == "xfail" else "why"] = self.reason
        if self.status not in ("pass", "skipped"):
            rows["rerun"] = self.rerun
        if first:
            twin = ["--twin"] if first.in_twin else []
            rows["trace"] = shlex.join([str(program_path()), "trace", str(self.folder), self.id, *twin])
        return "\n".join(
            f"  {label:6}  " + text.replace("\n", "\n" + " " * 10) for label, text in rows.items()
        )


@dataclass(frozen=True, repr=False)
class Run:
    """A run folder. Iterating gives its combinations, and `run[id]` gives one."""

    folder: Path
    combinations: tuple[Combination, ...]
    stopped: str | None
    seconds: float
    environment: dict[str, Any]
    changes: dict[str, Any] | None = None

    @property
    def failures(self) -> tuple[Combination, ...]:
        """The combinations that neither are ok nor were skipped."""
        return tuple(each for each in self if not each.ok and each.status != "skipped")

    @property
    def ok(self) -> bool:
        """True if the run is complete, nothing failed, and something was tested."""
        return not self.stopped and not self.failures and any(self.combinations)

    def assert_ok(self) -> None:
        """Raises an AssertionError that describes the failures."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(str(self))

    def __bool__(self) -> bool:
        return self.ok

    def __iter__(self) -> Iterator[Combination]:
        return iter(self.combinations)

    def __len__(self) -> int:
        return len(self.combinations)

    def __getitem__(self, id: str) -> Combination:
        for each in self:
            if each.id == id:
                return each
        raise KeyError(id)

    def __repr__(self) -> str:
        return f"<Run {self._totals()}>"

    def __str__(self) -> str:
        parts = [self._totals(), *map(str, self.failures[:_FAILURES_SHOWN])]
        if (more := len(self.failures) - _FAILURES_SHOWN) > 0:
            parts.append(f"and {more} more")
        return "\n\n".join(parts)

    def _totals(self) -> str:
        counts = collections.Counter(each.status for each in self)
        totals = ", ".join(f"{count} {status}" for status, count in counts.items()) or "no combinations"
        return "; ".join(filter(None, [totals, self.stopped, f"results in {self.folder}"]))


def open_run(folder: str | os.PathLike[str]) -> Run:
    """Reads the results in a run folder. Raises LockstepError if there are none."""
    file = Path(folder, "run.json").absolute()
    try:
        record = json.loads(file.read_bytes())
        if record["schema"] > _SCHEMA:
            raise LockstepError(f"{file} has schema {record['schema']}, which needs a newer lockstep")
        return run_from(record, file.parent)
    except OSError as error:
        has_shards = any(file.parent.glob("shard-*-of-*"))
        advice = "merge its shards with `lockstep report`" if has_shards else "it is not a finished run"
        raise LockstepError(f"cannot read {file}: {error.strerror}; {advice}") from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise LockstepError(f"{file} is damaged: {error!r}") from None


def run_from(record: Mapping[str, Any], folder: Path) -> Run:
    combinations = tuple(
        from_json(
            Combination,
            each,
            folder=folder,
            taps=each["taps"] and from_json(TapCounts, each["taps"]),
            first_divergence=each["first_divergence"] and from_json(Divergence, each["first_divergence"]),
        )
        for each in record["combinations"]
    )
    return from_json(Run, record, folder=folder, combinations=combinations)
