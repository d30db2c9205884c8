"""The cases that `./dev bench verdicts` runs: planted faults beside correct layouts and patches."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from bench.corpus import FAULTS, Fault, Layout
from bench.small_models import FAMILIES, Case, model_case

DTYPES = ["float32", "bfloat16", "float16"]
SEEDS = [0, 1]
FEW_LAYOUTS: list[Layout] = [{}, {"ulysses": 2}, {"ring": 3}, {"tp": 4}]
MANY_LAYOUTS: list[Layout] = [
    *FEW_LAYOUTS,
    {"dp": 2},
    {"sp": 3},
    {"ulysses": 4},
    {"ring": 2},
    {"ring": 2, "ulysses": 2},
    {"tp": 2},
    {"tp": 2, "tp_sequence": True},
    {"tp": 2, "ring": 2},
]


@dataclass(frozen=True)
class Cell:
    """One combination in each dtype."""

    tokens: str
    seed: int
    patch: str
    layout: Layout


@dataclass(frozen=True)
class Sweep:
    name: str
    family: str
    size: str
    case: Case


def sweep(family: str, size: str, cells: list[Cell], suffix: str = "", **axes: object) -> Sweep:
    """A case whose matrix has these cells and no others."""
    presets = list(dict.fromkeys(cell.tokens for cell in cells))
    seeds = list(dict.fromkeys(cell.seed for cell in cells))
    patches = list(dict.fromkeys(cell.patch for cell in cells))
    layouts = list({str(cell.layout): cell.layout for cell in cells}.values())
    exclude = []
    for preset, seed, patch in product(presets, seeds, patches):
        unwanted = [layout for layout in layouts if Cell(preset, seed, patch, layout) not in cells]
        if unwanted:
            exclude.append({"preset": preset, "seed": seed, "patch": patch, "layout": unwanted})
    matrix = {
        "preset": presets,
        "seed": seeds,
        "dtype": DTYPES,
        "batch": 2,
        "patch": patches,
        "layout": layouts,
    }
    case = model_case(family, size) | {
        "presets": {
            preset: {key: model_case(family, size, preset)[key] for key in ("dims", "inputs")}
            for preset in presets
        },
        "matrix": matrix | axes | ({"exclude": exclude} if exclude else {}),
        "samples": 2,
        "store": "all",
    }
    return Sweep(f"{family}-{size}{suffix}", family, size, case)


def correct(tokens: list[str], seeds: list[int], patches: list[str], layouts: list[Layout]) -> list[Cell]:
    return [Cell(*cell) for cell in product(tokens, seeds, patches, layouts)]


def faulty(faults: list[Fault], seeds: list[int]) -> list[Cell]:
    """Each seed uses a different layout of a fault. Layouts with `tp` are grouped, as they share weights."""
    cells = [
        Cell(fault.tokens, seed, fault.patch, fault.layouts[seed % len(fault.layouts)])
        for fault, seed in product(faults, seeds)
    ]
    return sorted(cells, key=lambda cell: cell.layout.get("tp", 1))


def acting_in(family: str) -> list[Fault]:
    return [fault for fault in FAULTS.values() if family in fault.modules]


def faults_assigned_to(family: str, families: list[str]) -> list[Fault]:
    """Distributes the faults, so that each goes to one of the families in which it acts."""
    dealt = []
    for index, fault in enumerate(FAULTS.values()):
        able = [each for each in families if each in fault.modules]
        if able[index % len(able)] == family:
            dealt.append(fault)
    return dealt


def subtle_or_assigned(family: str, families: list[str]) -> list[Fault]:
    dealt = faults_assigned_to(family, families)
    return [fault for fault in acting_in(family) if fault.subtle or fault in dealt]


def precision_faults(family: str, seeds: list[int]) -> Iterator[Sweep]:
    faults = [fault for fault in acting_in(family) if fault.size == "wide_text"]
    if faults:
        cells = correct(["even"], seeds, ["none"], [{"tp": 4}]) + faulty(faults, seeds)
        yield sweep(family, "wide_text", cells)


def full_sweeps() -> Iterator[Sweep]:
    whole_models = [family for family in FAMILIES if family != "mochi_block"]
    for family in FAMILIES:
        cells = correct(["even", "uneven"], SEEDS, ["none"], MANY_LAYOUTS) + faulty(acting_in(family), SEEDS)
        yield sweep(family, "small", cells)
        patched = correct(["uneven", "one_pixel"], [2], ["fused_qkv", "math_attention"], FEW_LAYOUTS[:3])
        padding = "keep" if family == "minimax_h3" else "trim"
        yield sweep(family, "small", patched, "-patched", batch=1, padding=padding)
        yield from precision_faults(family, SEEDS)
        wide = correct(["even"], [0], ["none"], FEW_LAYOUTS)
        yield sweep(family, "wide", wide + faulty(subtle_or_assigned(family, list(FAMILIES)), [0]))
    for family in whole_models:
        deep = correct(["even"], SEEDS, ["none"], FEW_LAYOUTS)
        yield sweep(family, "deep", deep + faulty(subtle_or_assigned(family, whole_models), [0]))


def quick_sweeps() -> Iterator[Sweep]:
    """Every fault once in each dtype, on the smallest model in which it acts."""
    for family in FAMILIES:
        faults = [fault for fault in faults_assigned_to(family, list(FAMILIES)) if fault.size == "small"]
        yield sweep(family, "small", correct(["even"], [0], ["none"], FEW_LAYOUTS) + faulty(faults, [0]))
    yield from precision_faults("qwen_image", [0])
