"""What `--stress` lets pass or leaves out must not hide a failure."""

import json

import pytest
from conftest import Run, example_case, write_case

MODEL = """
import torch

class Net(torch.nn.Module):
    def __init__(self, trouble):
        super().__init__()
        self.trouble, self.linear = trouble, torch.nn.Linear(4, 4)

    def forward(self, x):
        if x.shape[1] != 10:
            raise {"size": ValueError("ten only"), "disk": OSError(28, "No space left")}[self.trouble]
        return self.linear(x)
"""


@pytest.fixture(scope="module")
def run(lockstep, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("excuses")
    (scratch / "net.py").write_text(MODEL)

    def ten_only(trouble):
        return {
            "model": {"python": "net.py:Net", "config": {"trouble": trouble}},
            "dims": {"text": 10},
            "inputs": {"x": {"shape": ["batch", "text", 4]}},
            "matrix": {"batch": 2},
        }

    own = {"presets": {"long-stress-1": {"dims": {"text": 20}}}}
    own["matrix"] = {"batch": 2, "preset": "long-stress-1"}
    cases = {
        "size": ten_only("size"),
        "disk": ten_only("disk"),
        "raises": ten_only("size") | own,
        "fixed": example_case(
            presets={"stress-1": {"config": {"num_layers": 1}}},
            matrix={"batch": 2, "preset": "stress-1"},
            expect={"match": {"batch": 2}},
        ),
    }
    files = [write_case(scratch, case, name) for name, case in cases.items()]
    result = lockstep("run", *files, "--stress", 1, "--out", scratch / "run")
    return Run(result.code, result.stdout, result.stderr, scratch, scratch / "run")


def test_only_the_models_own_refusal_skips_a_variation(run):
    assert run.one(case="size", preset="stress-1")["status"] == "skipped"
    assert run.one(case="disk", preset="stress-1")["status"] == "error"


def test_a_users_preset_with_such_a_name_is_excused_nothing(run):
    assert run.one(case="raises", preset="long-stress-1")["status"] == "error"
    assert run.one(case="fixed", preset="stress-1")["status"] == "xpass"


def test_a_case_with_a_mistake_is_not_dropped_from_a_choice_of_variations(lockstep, tmp_path):
    sound = example_case(matrix={"batch": 2})
    broken = example_case(matrix={"batch": 2})
    broken["model"]["config"]["num_layerz"] = 2
    files = [write_case(tmp_path, sound, "sound"), write_case(tmp_path, broken, "broken")]

    refused = lockstep("plan", *files, "--stress", 1, "--only", "*stress*")
    assert refused.code == 2
    assert "num_layerz" in refused.stderr
    planned = lockstep("plan", *files, "--stress", 1, "--only", "sound/*stress*", "--json")
    assert [each["preset"] for each in json.loads(planned.stdout)["combinations"]] == ["stress-1"]
