"""lockstep-setup and its list, with a stand-in for micromamba. test_install.py uses the real one."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

MICROMAMBA = """#!/bin/sh
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/lib/python3.12/site-packages" && cp "$4" "$2/installed" && [ -z "$DIE" ]
"""


@pytest.fixture
def tree(tmp_path: Path) -> Path:
    (tmp_path / "bin").mkdir()
    shutil.copy(ROOT / "scripts/lockstep-setup", tmp_path / "bin")
    for name in ("lockstep", "lockstep-rank"):
        shutil.copy("/bin/true", tmp_path / "bin" / name)
    (tmp_path / "bin/micromamba").write_text(MICROMAMBA)
    (tmp_path / "bin/micromamba").chmod(0o755)
    (tmp_path / "share/lockstep/packages").mkdir(parents=True)
    (tmp_path / "share/lockstep/packages/conda.txt").write_text("first\n")
    return tmp_path


def set_up(tree: Path, **variables: str) -> subprocess.CompletedProcess[str]:
    env = {"PATH": f"{tree}/bin:/usr/bin:/bin", **variables}
    return subprocess.run([tree / "bin/lockstep-setup"], env=env, capture_output=True, text=True, check=False)


def test_it_starts_over_after_a_failure_and_when_the_packages_change(tree):
    failed = set_up(tree, DIE="1")
    assert failed.returncode == 1
    assert "micromamba failed" in failed.stderr
    assert set_up(tree).returncode == 0
    assert set_up(tree, DIE="1").returncode == 0
    (tree / "share/lockstep/packages/conda.txt").write_text("second\n")
    assert set_up(tree).returncode == 0
    assert (tree / "lib/lockstep/env/installed").read_text() == "second\n"


def test_the_environment_gets_the_installations_python_package(tree):
    assert set_up(tree).returncode == 0
    (file,) = tree.glob("lib/lockstep/env/lib/python3.12/site-packages/*.pth")
    assert (file.parent / file.read_text().strip()).resolve() == tree / "share/lockstep/python"


def test_a_working_environment_outlasts_a_failure_to_replace_it(tree):
    assert set_up(tree).returncode == 0
    (tree / "share/lockstep/packages/conda.txt").write_text("second\n")
    assert set_up(tree, DIE="1").returncode == 1
    assert (tree / "lib/lockstep/env/installed").read_text() == "first\n"
    assert set_up(tree).returncode == 0
    assert (tree / "lib/lockstep/env/installed").read_text() == "second\n"
    assert [each.name for each in (tree / "lib/lockstep").iterdir()] == ["env"]


def test_it_leaves_a_folder_alone_that_it_did_not_make(tree):
    precious = tree / "lib/lockstep/env/precious"
    precious.parent.mkdir(parents=True)
    precious.touch()
    refused = set_up(tree)
    assert refused.returncode == 1
    assert "was not made by lockstep-setup" in refused.stderr
    assert precious.exists()


def test_the_list_of_packages_keeps_no_secret_of_a_mirror(tmp_path):
    (tmp_path / "conda-meta").mkdir()
    for name, subdir, host in [
        ("a", "noarch", "me:word@mirror.example"),
        ("b", "linux-64", "mirror.example/t/word"),
    ]:
        record = {"url": f"https://{host}/conda-forge/{subdir}/{name}.conda", "subdir": subdir, "md5": "00"}
        (tmp_path / "conda-meta" / f"{name}.json").write_text(json.dumps(record))
    listed = subprocess.check_output(
        [sys.executable, ROOT / "scripts/list_conda_packages.py", tmp_path], text=True
    )
    assert listed.splitlines() == [
        "@EXPLICIT",
        "https://mirror.example/conda-forge/linux-64/b.conda#00",
        "https://mirror.example/conda-forge/noarch/a.conda#00",
    ]
