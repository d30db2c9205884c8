"""Helpers for the tests of `lockstep gate` and `lockstep profile`."""

import json
from collections import defaultdict

import jsonschema
from conftest import ROOT, write_case
from python_cases import MODELS

# No test depends on timings, so use the fewest rounds that give a confidence interval.
FEW_ROUNDS = ["--warmup", 0, "--rounds", 6]
TOKENS, WIDTH = 16, 32


def measure(lockstep, kind, case, *flags, device="cpu", env=None):
    """Returns the exit code and the JSON output, which is validated against its schema."""
    result = lockstep(kind, case, "--json", "--device", device, *flags, env=env)
    assert result.stdout, result.stderr
    document = json.loads(result.stdout)
    jsonschema.validate(document, json.loads((ROOT / f"schemas/{kind}.schema.json").read_text()))
    return result.code, document


def by_name(gate):
    return {module["name"]: module for module in gate["modules"]}


def measured(name):
    return f"{MODELS}/measured.py:{name}"


def measured_case(folder, model, **keys):
    case = {"model": {"python": measured(model)}, "inputs": {"x": {"shape": ["batch", TOKENS, WIDTH]}}}
    return write_case(folder, case | keys, model.lower())


def assert_is_chrome_trace(file):
    """Returns the complete events of each process, by its name."""
    events = json.loads(file.read_text())["traceEvents"]
    names = {each["pid"]: each["args"]["name"] for each in events if each["name"] == "process_name"}
    processes, threads = defaultdict(list), defaultdict(list)
    for event in events:
        assert (type(event["name"]), type(event["pid"]), type(event["tid"])) == (str, int, int)
        assert event["ph"] in ("X", "M")
        if event["ph"] == "X":
            assert min(event["ts"], event["dur"]) >= 0
            processes[names[event["pid"]]].append(event)
            if event["cat"] not in ("kernel", "transfer"):
                threads[event["pid"], event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    # Perfetto drops an event that overlaps another of its thread without lying inside it.
    for spans in threads.values():
        ends = []
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            ends = [each for each in ends if each > start + 0.005]
            assert not ends or end <= ends[-1] + 0.005
            ends.append(end)
    return processes
