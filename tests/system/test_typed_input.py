"""Case files as people type them: the same plan for every spelling, and all errors reported together."""

import json
import os
import re
import shutil
import subprocess
from itertools import combinations

import pytest
import yaml
from conftest import BINARY, ROOT, environment

CLEAN = """\
name: größe
tags: [smoke]
model:
  family: qwen_image
  config:
    in_channels: 16
    num_layers: 2
    num_attention_heads: 4
    attention_head_dim: 16
    joint_attention_dim: 16
    axes_dims_rope: [8, 4, 4]
dims:
  image: 16
  text: {size: 8, lengths: [2, 6]}
inputs:
  hidden_states: {shape: [batch, image, 16]}
  encoder_hidden_states: {shape: [batch, text, 16]}
  encoder_hidden_states_mask: {shape: [batch, text], mask: text}
  timestep: {shape: [batch], uniform: [0, 1]}
  img_shapes: {per_sample: [[[1, 4, 4]]]}
check: {rule: allclose, rtol: 0.01, atol: 0.01}
matrix:
  seed: 3
  dtype: [float32, bfloat16]
  batch: 2
  layout: [{}, {tp: 2, tp_sequence: true}]
"""


def edited(*pairs, text=CLEAN):
    for old, new in pairs:
        assert old in text, old
        text = text.replace(old, new, 1)
    return text


MERGED = edited(
    ("{shape: [batch, image, 16]}", "&stream {shape: [batch, image, 16], normal: [0, 1]}"),
    ("{shape: [batch, text, 16]}", "{<<: *stream, shape: [batch, text, 16]}"),
)
SPELLINGS = {
    "mark.yaml": CLEAN.encode("utf-8-sig"),
    "crlf.yaml": CLEAN.replace("\n", "\r\n").encode(),
    "utf16.yaml": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "short.yml": CLEAN.encode(),
    "plain.json": json.dumps(yaml.safe_load(CLEAN), indent="\t").encode(),
    "merges.yaml": MERGED.encode(),
    "dashes.yaml": f"---\n{CLEAN}".encode(),
    "aliases.yaml": edited(("float32, bfloat16", "fp32, bf16")).encode(),
    "torch.yaml": edited(("float32, bfloat16", "Float32, torch.bfloat16")).encode(),
    "capitals.yaml": edited(("bfloat16", "BFloat16"), ("true", "True")).encode(),
    "numbers.yaml": edited(("0.01", "1e-2"), ("seed: 3", 'seed: "3"'), ("layers: 2", "layers: '2'")).encode(),
    "empty.yaml": f"{CLEAN}presets:\npatches: {{}}\nexpect: []\nnumerics:\n".encode(),
    "my cases/模型 v2.yaml": CLEAN.encode(),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_clean_plan(lockstep, tmp_path, name):
    (tmp_path / "clean.yaml").write_text(CLEAN)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(SPELLINGS[name])
    clean, typed = (lockstep("plan", file, "--json", cwd=tmp_path) for file in ("clean.yaml", name))
    assert len(json.loads(clean.stdout)["combinations"]) == 4
    assert typed == clean


@pytest.fixture
def errors(lockstep, tmp_path):
    """Plans a case, and returns the text from each caret on with its message."""

    def call(text):
        (tmp_path / "c.yaml").write_text(text)
        result = lockstep("plan", "c.yaml", cwd=tmp_path, env={"UNSET": None})
        assert result.code == 2, result.output
        found = re.findall(r"^c\.yaml:(\d+):(\d+): error: (.*)\n  (.*)\n  ( *)\^$", result.stderr, re.M)
        assert len(found) == result.stderr.count(": error: "), result.stderr
        for line, column, _, shown, indent in found:
            assert shown.split() == text.splitlines()[int(line) - 1].split()
            assert len(indent) == int(column) - 1
        return [(shown[len(indent) :].lstrip(), message) for _, _, message, shown, indent in found]

    return call


# Each list is in line order. An entry is an edit, the text at the caret, and part of the message.
SYNTAX_ERRORS = [
    (("tags:", "tagz:"), "tagz", "unknown key 'tagz' in the case; did you mean 'tags'?"),
    (("  family:", "  weights: ${UNSET}/m\n  family:"), "${UNSET}", "the variable 'UNSET' is not set"),
    (("[2, 6]", "[2, 9]"), "9]", "length 9 is above the size, 8"),
    (("atol: 0.01", "rtol: 0.02"), "rtol: 0.02", "duplicate key 'rtol'"),
    (("seed: 3", "seed: 010"), "010", "is octal to some YAML readers"),
    (("bfloat16", "bfloat61"), "bfloat61", "unknown dtype 'bfloat61'; did you mean 'bfloat16'?"),
    (("true}]\n", "true}]\n---\nname: second\n"), "name: second", "a second YAML document starts here"),
]
CONFIG_ERRORS = [
    (("in_channels: 16", "in_channels: x"), "in_channels", "must be a positive integer"),
    (("head_dim:", "head_dims:"), "attention_head_dims", "did you mean 'attention_head_dim'?"),
]
INPUT_AND_LAYOUT_ERRORS = [
    (("image, 16]", "image, 12]"), "hidden_states", "has shape [batch, 16, 12], and the model takes"),
    (("text, 16]", "text, 12]"), "encoder_hidden_states", "has shape [batch, 8, 12], and the model takes"),
    (("timestep:", "timesteps:"), "timesteps", "unknown input 'timesteps'; did you mean 'timestep'?"),
    (("{tp: 2,", "{tp: 3,"), "{tp: 3", "tp 3 does not divide the model's 4 attention heads"),
]
# An error in one stage hides the later stages, whose checks would need a made-up value.
STAGES = [
    [(("    num_layers: 2", "\tnum_layers: 2"), "num_layers", "indented with a tab")],
    SYNTAX_ERRORS,
    CONFIG_ERRORS,
    INPUT_AND_LAYOUT_ERRORS,
]


def with_errors(entries):
    return edited(*(edit for edit, _, _ in entries))


def assert_exactly(found, expected):
    assert len(found) == len(expected), found
    for (at, message), (_, place, cause) in zip(found, expected, strict=True):
        assert at.startswith(place), found
        assert cause in message, found


@pytest.mark.parametrize("index", range(len(STAGES)))
def test_all_errors_of_the_first_failing_stage_are_reported(errors, index):
    remaining = [entry for stage in STAGES[index:] for entry in stage]
    assert_exactly(errors(with_errors(remaining)), STAGES[index])


@pytest.mark.parametrize("stage", STAGES)
def test_no_pair_of_errors_hides_one_or_invents_a_third(errors, stage):
    for entries in [*combinations(stage, 1), *combinations(stage, 2)]:
        assert_exactly(errors(with_errors(entries)), entries)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (("in_channels: 16", "in_channels: many"), "'in_channels' must be a positive integer"),
        (("in_channels: 16", "in_channels: 016"), "is octal"),
        (("in_channels: 16", "width: 16"), "unknown config key 'width'"),
        (("in_channels: 16", "in_channels: 16\n    in_channels: 8"), "duplicate key"),
        (("attention_head_dim: 16", "attention_head_dim: 0"), "must be a positive integer"),
        (("  config:", "  confg:"), "did you mean 'config'?"),
        (("  family:", "  famly:"), "did you mean 'family'?"),
        (("dims:", "dimz:"), "did you mean 'dims'?"),
        (("inputs:", "input:"), "did you mean 'inputs'?"),
        (("image: 16", "image: x"), "'image' takes an integer"),
        (("[batch, text, 16]", "[batch, text, 12]"), "input 'encoder_hidden_states' has shape"),
        (("[batch, text, 16]", "[batch, txt, 16]"), "did you mean 'text'?"),
        (("{per_sample:", "{per_sampel:"), "did you mean 'per_sample'?"),
        (("true}]", "true}, {tp: 3}]\n  exclud: [{layout: {tp: 3}}]"), "did you mean 'exclude'?"),
        (("true}]", "true}, {tp: 3}]\n  exclude: [{layot: {tp: 3}}]"), "did you mean 'layout'?"),
    ],
)
def test_follow_on_errors_are_not_reported(errors, edit, cause):
    ((_, message),) = errors(edited(edit))
    assert cause in message


def test_code_fences_and_no_break_spaces_from_pasting_are_reported(errors):
    text = edited(("family: ", "family:\u00a0"), ("size: 8", "size\u00a0: 8"))
    assert [message for _, message in errors(f"```yaml\n{text}```\n")] == [
        "this line is a Markdown code fence, not YAML; remove it (and 1 more below)",
        "a no-break space follows this key; YAML takes only plain spaces (and 1 more below)",
    ]


def test_an_unselected_case_may_lack_its_variables_but_nothing_else(lockstep, tmp_path):
    (tmp_path / "small.yaml").write_text(CLEAN)
    whole = shutil.copy(ROOT / "cases/nightly/whole/mochi-whole.yaml", tmp_path / "whole.yaml")

    def plan(*flags):
        return lockstep("plan", tmp_path, *flags, env={"MOCHI_CHECKPOINT": None})

    assert plan("--tag", "smoke").code == 0
    assert plan("--only", "größe/*").code == 0
    for flags in ([], ["--tag", "checkpoint"], ["--only", "*bfloat16*"]):
        refused = plan(*flags)
        assert (refused.code, refused.stderr.count("error:")) == (2, 1)
        assert "the variable 'MOCHI_CHECKPOINT' is not set" in refused.stderr
    whole.write_text(whole.read_text().replace("tags: [checkpoint]", "tag: [smoke]"))
    assert "did you mean 'tags'?" in plan("--tag", "smoke").stderr


def numbers(count):
    return str(list(range(1, count + 1)))


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 60))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{i}: &a{i} {{l: {{<<: *a{i - 1}}}, r: {{<<: *a{i - 1}}}}}\n" for i in range(1, 30)
)
OVER_LIMIT = {
    "brackets": ("tags: " + "[" * 1_000_000, "nesting is over the limit"),
    "dashes": ("- " * 500_000, "nesting is over the limit"),
    "keys": ("".join(" " * i + "a:\n" for i in range(1400)), "nesting is over the limit"),
    "aliases": (BOMB, "with its aliases written out"),
    "merges": (MERGE_BOMB, "with its aliases written out"),
    "values": ("tags: [" + "1," * 500_000 + "]", "over the limit of 200000 values"),
    "cells": (
        edited(("seed: 3", f"seed: {numbers(40_000)}"), ("batch: 2", f"batch: {numbers(40_000)}")),
        "the matrix has 6400000000 cells",
    ),
    "input": (edited(("image: 16", "image: 1000000000")), "over the limit of 64 GiB"),
    "weight": (
        edited(("num_attention_heads: 4", "num_attention_heads: 1000000")),
        "over the limit of 64 GiB",
    ),
    "layers": (edited(("num_layers: 2", "num_layers: 10000000")), "'num_layers' must be at most 4096"),
    "file": (None, "the file is over the limit of 1 MiB"),
}


@pytest.mark.parametrize("name", OVER_LIMIT)
def test_a_limit_is_enforced_in_little_memory(tmp_path, name):
    text, cause = OVER_LIMIT[name]
    file = tmp_path / "c.yaml"
    file.write_text(text or "")
    if text is None:
        os.truncate(file, 1 << 40)
    # A cap on what the process may allocate, in KiB.
    command = ["bash", "-c", 'ulimit -d 262144 && exec "$@"', "-", BINARY, "plan", file]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, check=False)
    assert done.returncode == 2, done.stderr[:1000]
    assert cause in done.stderr
