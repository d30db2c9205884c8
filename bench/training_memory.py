"""Measures the peak memory of a checked training step, against the same step in plain PyTorch."""

import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

import torch
import torch._dynamo  # An optimiser imports this on first use, which would count as the step's memory.

from bench.run_usage import measure_run
from bench.timing import case_file, parse_rounds, scratch_folder

WIDTH, TOKENS, BATCH = 1024, 512, 2
ROOT = Path(__file__).resolve().parents[1]
# This makes glibc mmap each tensor, so that fragmentation does not count.
NO_FRAGMENTATION = {"MALLOC_MMAP_THRESHOLD_": "65536"}


def megabytes(process: object, field: str) -> float:
    found = re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0


def build(depth: int) -> torch.nn.Module:
    """Leaves a file that tells the benchmark this process, and its memory so far."""
    Path(os.environ["WORKERS"], str(os.getpid())).write_text(str(megabytes("self", "VmRSS")))
    blocks = (
        (torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU(), torch.nn.LayerNorm(WIDTH)) for _ in range(depth)
    )
    return torch.nn.Sequential(*(torch.nn.Sequential(*block) for block in blocks))


def step(model: Any, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    loss: torch.Tensor = (model(inputs["x"]) - inputs["x"]).square().mean()
    loss.backward()
    torch.optim.AdamW(model.parameters()).step()
    return loss


def plain_step(depth: int) -> None:
    torch.set_num_threads(1)
    before = megabytes("self", "VmRSS")
    step(build(depth), {"x": torch.randn(BATCH, TOKENS, WIDTH, requires_grad=True)})
    print(megabytes("self", "VmHWM") - before)


def watch_workers(folder: Path, peaks: dict[str, float], done: threading.Event) -> None:
    while not done.is_set():
        for file in folder.iterdir():
            with contextlib.suppress(OSError, ValueError):
                peaks[file.name] = max(
                    peaks.get(file.name, 0), megabytes(file.name, "VmHWM") - float(file.read_text())
                )
        time.sleep(0.01)


def measure(depth: int, folder: Path) -> str:
    workers = folder / "workers"
    workers.mkdir()
    variables = NO_FRAGMENTATION | {"WORKERS": str(workers), "PYTHONPATH": str(ROOT)}
    program = f"import {__name__} as bench; bench.plain_step({depth})"
    plain = subprocess.check_output([sys.executable, "-c", program], env=os.environ | variables)
    case = {
        "model": {"python": f"{__name__}:build", "config": {"depth": depth}, "env": variables},
        "inputs": {"x": {"shape": ["batch", TOKENS, WIDTH]}},
        "backward": {"step": f"{__name__}:step"},
        # An oracle would take twice the memory, as it does in a forward.
        "check": {"rule": "allclose"},
        "matrix": {"batch": BATCH},
    }
    peaks: dict[str, float] = {}
    done = threading.Event()
    watcher = threading.Thread(target=watch_workers, args=(workers, peaks, done), daemon=True)
    watcher.start()
    rank = measure_run(case_file(folder, "case", case)).rank_megabytes
    done.set()
    watcher.join()
    return (
        f"{depth} blocks, {depth * WIDTH * WIDTH * 4 / 1e6:.0f} MB of weights: a plain step takes "
        f"{float(plain):.0f} MB, the worker {max(peaks.values()):.0f} MB, and its rank {rank:.0f} MB"
    )


def main(argv: list[str]) -> int:
    for _ in range(parse_rounds(argv, __doc__, 1)):
        for depth in (8, 64):
            with scratch_folder() as folder:
                print(measure(depth, folder), flush=True)
    return 0
