"""The installed tree, moved, with the checkout, its build and its dependencies out of reach.

They are covered by empty folders in a mount namespace of each command's own, so nothing else sees a change.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from conftest import BINARY, ROOT, TIMEOUT_SECONDS, environment
from headers import compile_each_alone

BUILD = BINARY.parents[1]
COVER = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit 99; shift; done; shift; exec "$@"'


def setting(name: str) -> str:
    return re.search(rf"^{name}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.M)[1]


def succeed(*command: object, **options) -> str:
    done = subprocess.run(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=False,
        **options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@dataclass
class Tree:
    root: Path
    # Outermost only: one inside another is covered with it.
    hidden: list[Path]

    @property
    def env(self) -> Path:
        return self.root / "lib/lockstep/env"

    @property
    def tools(self) -> str:
        return f"{self.env}/bin:/usr/bin:/bin"

    def alone(self, *command: object, path: str = "/usr/bin:/bin") -> str:
        """Runs a command as on a machine that never had the checkout."""
        unshare = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
        bare = {"PATH": f"{self.root}/bin:{path}", "HOME": str(self.root.parent)}
        return succeed(*unshare, "sh", "-c", COVER, "-", *self.hidden, "--", *command, cwd="/", env=bare)

    def run(self, case: Path, out: Path, *flags: str, program: object = "lockstep") -> list[dict]:
        self.alone(program, "run", case, "--out", out, "--device", "cpu", *flags)
        return json.loads((out / "run.json").read_text())["combinations"]


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    probe = subprocess.run(
        ["unshare", "--mount", "--map-root-user", "true"], capture_output=True, check=False
    )
    if probe.returncode != 0 and os.geteuid() != 0:
        pytest.skip("this user may not make a mount namespace")
    if not setting("LOCKSTEP_ENVIRONMENT"):
        pytest.skip("this build uses the machine's own libraries, which cannot be hidden")
    scratch = tmp_path_factory.mktemp("install")
    succeed(setting("CMAKE_COMMAND"), "--install", BUILD, "--prefix", scratch / "first")
    folders = {ROOT, BUILD, Path(setting("LOCKSTEP_ENVIRONMENT"))}
    made = Tree(
        (scratch / "first").rename(scratch / "second"),
        [each for each in folders if not folders & set(each.parents)],
    )
    succeed(made.root / "bin/lockstep-setup", env=environment())
    made.alone("sh", "-c", 'for each; do test ! -e "$each"; done', "-", ROOT / "dev", BINARY)
    yield made
    # It is gigabytes where the package cache is on another file system.
    shutil.rmtree(made.env)


@pytest.fixture
def moved(tree):
    """The tree, moved again with its environment inside."""
    elsewhere = Tree(tree.root.rename(tree.root.with_name("my tools")), tree.hidden)
    yield elsewhere
    elsewhere.root.rename(tree.root)


def files_in(folder: Path) -> set[str]:
    files = (each for each in folder.rglob("*") if each.is_file() and "__pycache__" not in each.parts)
    return {str(each.relative_to(folder)) for each in files}


def assert_tp_was_compared(combinations: list[dict]) -> None:
    assert {each["status"] for each in combinations} == {"pass"}
    split = [each["taps"] for each in combinations if each["layout"].get("tp") == 2]
    assert split
    assert all(taps["compared"] > 5 and taps["unaligned"] == taps["missing"] == 0 for taps in split)


def test_it_has_what_a_user_needs(tree):
    share = tree.root / "share/lockstep"
    for folder in ("schemas", "cases", "slurm"):
        assert files_in(share / folder) == files_in(ROOT / folder)
    assert not any("build/bin" in script.read_text() for script in (share / "slurm").iterdir())
    completion = tree.root / "share/bash-completion/completions/lockstep"
    assert "lockstep" in tree.alone("bash", "-c", 'source "$1" && complete -p lockstep', "-", completion)


def test_its_own_libraries_win_while_the_originals_are_still_there(tree):
    files = [tree.root / "bin/lockstep-rank", tree.root / "lib/lockstep/lockstep-builtin.so"]
    listing = succeed("ldd", *files, env=environment({"LD_LIBRARY_PATH": None}))
    assert re.search(rf"libtorch_cpu.so => {re.escape(str(tree.root))}/", listing)
    assert setting("LOCKSTEP_ENVIRONMENT") not in listing


def test_setting_up_again_changes_nothing(tree):
    assert "Installing" not in tree.alone("lockstep-setup")


def test_a_built_in_case_runs_after_a_move(moved, tmp_path):
    case = moved.root / "share/lockstep/cases/demo.yaml"
    assert_tp_was_compared(moved.run(case, tmp_path / "run", "--only", "*dtype=float32,batch=2,tp=2"))


def test_a_python_case_runs_after_a_move(moved, tmp_path):
    case = moved.root / "share/lockstep/examples/own-model/case.yaml"
    assert_tp_was_compared(moved.run(case, tmp_path / "run", "--only", "*dtype=float32*tp=2"))
    assert str(moved.env) in (tmp_path / "run/run.json").read_text()


def test_its_python_has_the_package_and_the_plugin_after_a_move(moved):
    code = (
        "import importlib.metadata, lockstep.api.program as program;"
        "print(program.program_path(), *importlib.metadata.entry_points(group='pytest11').names)"
    )
    assert moved.alone(moved.env / "bin/python", "-c", code) == f"{moved.root}/bin/lockstep lockstep\n"


def configure_project(tree: Tree, source: Path, copy: Path) -> Path:
    project = shutil.copytree(source, copy)
    warnings = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Wno-missing-field-initializers -Werror"
    options = ["-G", "Ninja", warnings, "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
    tree.alone("cmake", "-S", project, "-B", project / "build", *options, path=tree.tools)
    return project


def test_programs_written_against_0_1_check_and_plan_cases_and_read_an_old_run(tree, tmp_path):
    project = configure_project(tree, ROOT / "tests/released_api", tmp_path / "project")
    tree.alone("cmake", "--build", project / "build", path=tree.tools)
    run = shutil.copytree(ROOT / "tests/data/run-0.1.0", tmp_path / "run")
    printed = tree.alone(project / "build/read-run", run / "cases/old.yaml", run).splitlines()
    assert printed == [
        "4 combinations, the last on 2 ranks with sp 2",
        "qwen_image is built in",
        "exit code 0, kind ''",
        "every tap agrees",
    ]

    cases = tmp_path / "cases"
    cases.mkdir()
    text = (run / "cases/old.yaml").read_text().replace('name: "old"\n', "")
    (cases / "a.yaml").write_text(text)
    (cases / "b.yaml").write_text(text.replace("samples:", "sampels:"))
    (cases / "c.yaml").write_text(text.replace("mochi_block", "mochi_blok"))
    (cases / "d.yaml").write_text(text.replace("model:\n", "model:\n  weights: ${NOT_SET}\n"))
    assert tree.alone(project / "build/list-errors", cases).splitlines() == [
        "error lines:",
        "error lines: 2",
        "error lines: 4",
        "error lines: 4 (only variables)",
        "errors as one file: 1",
    ]


def test_each_installed_header_compiles_alone_and_declares_its_released_names(tree, tmp_path):
    project = configure_project(tree, tree.root / "share/lockstep/examples/own-family", tmp_path / "project")
    commands = json.loads((project / "build/compile_commands.json").read_text())
    (command,) = (each["command"] for each in commands if each["file"].endswith("/model.cpp"))
    compiler = shlex.split(command.partition(" -o ")[0])
    include = tree.root / "include/lockstep"
    released = (ROOT / "tests/released_api/names-0.1.txt").read_text().splitlines()[1:]
    # A header that an old path forwards to is compiled through that path.
    forwarding = "".join(each.read_text() for each in (BUILD / "forwarding-headers").rglob("*.h"))
    names = {header: [] for header in files_in(include) if f'"{header}"' not in forwarding}
    names |= {line.split()[0]: line.split()[1:] for line in released}
    if (BUILD / "nccl-include").exists():
        compiler += ["-isystem", setting("CUDART_INCLUDE_DIR"), "-isystem", str(BUILD / "nccl-include")]
    else:
        del names["comm/cuda_check.h"], names["comm/nccl_channel.h"]
    sources = {
        header: f'#include "{header}"\n' + "".join(f"using lockstep::{name};\n" for name in declared)
        for header, declared in names.items()
    }
    control = {"control": '#include "core/shape.h"\nusing lockstep::Case;\n'}
    problems = compile_each_alone(compiler, sources | control, tmp_path)
    assert "Case" in problems.pop("control")
    assert problems == {}


def test_a_family_of_the_users_own_is_built_and_checked(tree, tmp_path):
    project = configure_project(tree, tree.root / "share/lockstep/examples/own-family", tmp_path / "project")
    tree.alone("cmake", "--build", project / "build", path=tree.tools)
    program, case = project / "build/bin/lockstep", project / "case.yaml"
    assert_tp_was_compared(tree.run(case, tmp_path / "correct", program=program))

    # A pass means something only if a fault in the family's split linears would show.
    planted = tmp_path / "planted.yaml"
    planted.write_text(case.read_text() + "expect: [{match: {}, tap: blocks.0.attn.to_out}]\n")
    matrix = "matrix={patch: fault.bias_on_every_rank, layout: {tp: 2}}"
    (faulty,) = tree.run(planted, tmp_path / "faulty", "--set", matrix, program=program)
    assert faulty["status"] == "xfail"


def test_the_archive_is_the_tree_without_its_environment(tree, tmp_path):
    succeed(setting("CMAKE_CPACK_COMMAND"), "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (archive,) = tmp_path.glob("lockstep-*.tar.gz")
    with tarfile.open(archive) as packed:
        modes = {each.name.partition("/")[2]: each.mode for each in packed if each.isfile()}
    installed = {f"{top}/{name}" for top in ("bin", "include", "share") for name in files_in(tree.root / top)}
    assert {name for name in modes if not name.startswith("lib/")} == installed
    assert "lib/cmake/lockstep/lockstepConfig.cmake" in modes
    assert all(modes[f"bin/{name}"] & 0o111 for name in ("lockstep", "lockstep-rank", "lockstep-setup"))
