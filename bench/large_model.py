"""Measures each process's peak memory while a Llama of 2.1 billion weights is checked in bfloat16."""

import json
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

import torch

from bench.run_usage import measure_run
from bench.timing import ROOT, case_file, parse_rounds, scratch_folder
from bench.training_memory import megabytes

CONFIG = {
    "hidden_size": 2560,
    "intermediate_size": 6912,
    "num_hidden_layers": 25,
    "num_attention_heads": 20,
    "vocab_size": 32000,
    "use_cache": False,
}
TARGET = 1.3


# By field of /proc/self/status: the megabytes before the model was built, and the most since.
at_start: dict[str, float] = {}
most_private = [0.0]


def watch_memory(_mesh: object) -> None:
    def watch() -> None:
        while True:
            most_private[0] = max(most_private[0], megabytes("self", "RssAnon") - at_start["RssAnon"])
            time.sleep(0.005)

    at_start.update({field: megabytes("self", field) for field in ("VmRSS", "RssAnon")})
    threading.Thread(target=watch, daemon=True).start()


def call(model: Any, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    """Appends what this worker holds to a file."""
    logits: torch.Tensor = model(**inputs).logits
    ranks = int(os.environ["WORLD_SIZE"])
    role = "oracle" if logits.dtype == torch.float32 else "one rank" if ranks == 1 else f"tp={ranks}"
    weights = sum(getattr(each, "_local_tensor", each).numel() for each in model.parameters())
    now, peak = (megabytes("self", field) - at_start["VmRSS"] for field in ("VmRSS", "VmHWM"))
    # While a library shards the weights, it may map all of the host's one copy.
    held = max(now, most_private[0])
    with Path(os.environ["WORKERS"]).open("a") as file:
        print(json.dumps([role, weights, held, peak]), file=file)
    return logits


def main(argv: list[str]) -> int:
    for _ in range(parse_rounds(argv, __doc__, 1)):
        with scratch_folder() as folder:
            model = {
                "python": "transformers:LlamaForCausalLM",
                "config": CONFIG,
                "parallelize": "transformers",
                "setup": f"{__name__}:watch_memory",
                "call": f"{__name__}:call",
                "interpreter": sys.executable,
                "env": {"WORKERS": str(folder / "workers"), "PYTHONPATH": str(ROOT)},
            }
            case = {
                "model": model,
                "inputs": {"input_ids": {"shape": ["batch", 16], "integers": [0, 32000]}},
                "samples": 1,
                # The twin is the same model in float32.
                "check": {"float32_twin": False},
                "matrix": {"dtype": "bfloat16", "layout": [{"tp": 2}]},
            }
            run = measure_run(case_file(folder, "case", case))
            workers = sorted(map(json.loads, (folder / "workers").read_text().splitlines()))
        print(f"{run.seconds:.0f} s; the largest rank takes {run.rank_megabytes:.0f} MB")
        for role, (weights, held, peak) in {role: rest for role, *rest in workers}.items():
            ratio = held * 1e6 / (2 * weights)
            print(
                f"  {role}: {weights / 1e9:.2f} billion weights; the worker holds {held:.0f} MB, "
                f"{ratio:.2f}× their size in bfloat16 ({peak:.0f} MB at its peak, with shared pages); "
                f"target {TARGET}×: {'met' if ratio <= TARGET else 'MISSED'}",
                flush=True,
            )
    return 0
