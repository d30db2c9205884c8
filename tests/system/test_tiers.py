"""Includes point one way: to earlier tiers, and within a tier to earlier folders."""

import re
from pathlib import Path

import pytest
from conftest import ROOT

# For each tier: the tiers that it uses, and its folders in order.
TIERS = {
    "base": ("", "core os terminal formats"),
    "spec": ("base", "cases inputs family plan stress"),
    "check": ("base spec", "compare align store results gradients judge script perf"),
    "host": ("base spec check", "launch history explain report cli"),
    "engine": ("base spec check", "comm layers patches pyworker taps rank"),
}
TIER_OF = {folder: tier for tier, (_, folders) in TIERS.items() for folder in folders.split()}
PUBLIC = set(re.findall(r"\S+\.h", (ROOT / "cmake/PublicHeaders.cmake").read_text().partition(")")[0]))
LIBTORCH_FOLDERS = ("layers/", "patches/", "rank/builtin/")


def is_allowed(source: str, header: str) -> bool:
    """`source` is a path under runner/, and `header` is spelt as it is included."""
    tier, folder, _ = source.split("/", 2)
    within = source.partition("/")[2]
    may_use_libtorch = within.startswith(LIBTORCH_FOLDERS) or bool(re.match(r"families/\w+/model", source))
    if header.startswith(("ATen/", "c10/", "torch/", *LIBTORCH_FOLDERS)) and not may_use_libtorch:
        return False
    if header == "mpi.h":
        return folder == "comm"
    if ".." in Path(header).parts:
        return False
    target = header.partition("/")[0]
    if (ROOT / "runner/families" / target).is_dir():
        return folder == target
    if target not in TIER_OF:
        return True
    if tier == "families":
        return header in PUBLIC
    used, folders = (each.split() for each in TIERS[tier])
    return TIER_OF[target] in used or target in folders[: folders.index(folder) + 1]


def test_every_folder_has_its_place():
    folders = {each.name: each.parent.name for each in ROOT.glob("runner/*/*") if each.is_dir()}
    assert {name: tier for name, tier in folders.items() if tier != "families"} == TIER_OF


def test_no_include_points_the_wrong_way():
    includes = [
        (str(file.relative_to(ROOT / "runner")), header)
        for file in ROOT.glob("runner/*/*/**/*")
        if file.suffix in (".h", ".cpp", ".cu", ".in")
        for header in re.findall(r'^\s*#\s*include\s*["<]([^">]+)', file.read_text(), re.MULTILINE)
    ]
    assert len(includes) > 1000
    assert [each for each in includes if not is_allowed(*each)] == []


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("base/core/array.h", "os/file_io.h"),
        ("base/formats/npy.cpp", "cases/case.h"),
        ("host/cli/run.cpp", "comm/world.h"),
        ("engine/rank/main.cpp", "launch/launcher.h"),
        ("engine/rank/executor.cpp", "layers/tensors.h"),
        ("check/judge/judge.cpp", "ATen/ATen.h"),
        ("check/judge/judge.cpp", "mpi.h"),
        ("check/judge/judge.cpp", "../../engine/comm/world.h"),
        ("spec/family/family.cpp", "flux2/family.h"),
        ("families/flux2/model.cpp", "taps/recorder.h"),
        ("families/flux2/model.cpp", "mochi/family.h"),
        ("families/flux2/family.cpp", "layers/linear.h"),
    ],
)
def test_a_wrong_include_is_noticed(source, header):
    assert not is_allowed(source, header)
