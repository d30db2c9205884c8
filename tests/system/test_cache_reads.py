"""`--cache` sees each way in which a model's code looks at files and variables."""

import subprocess

import pytest
from conftest import write_case

CODE = """
import glob, importlib, os, tempfile
from pathlib import Path

HERE = Path(__file__).parent


def written(name, text):
    if not (HERE / name).exists():
        (HERE / name).write_text(text)
        importlib.invalidate_caches()
    return HERE / name


def through_temporary_link(link):
    with tempfile.TemporaryDirectory() as folder:
        link(HERE / "linked", f"{folder}/file")
        return Path(folder, "file").read_text()


def through_temporary_file(make):
    with make("w+") as file:
        file.write("1")
        file.seek(0)
        return file.read()


def read_while_appending():
    with open(HERE / "appended", "a+") as file:
        file.seek(0)
        return file.read()


def with_log():
    (HERE / "logs").mkdir(exist_ok=True)
    return (HERE / "logs" / f"{os.getpid()}.log").write_text("x")
"""
CALL = """

def {name}(model, inputs):
    return model(**inputs) + float({value})
"""
BEFORE = """
mkdir -p runs/a old new
echo 1 | tee one linked appended old/file; echo 2 | tee two new/file
ln -s one latest; ln -s old current
"""
# A number that the model adds to its result, and an edit that changes it.
EDITED = {
    "own_folder": ("len(list(HERE.glob('*.scale')))", "touch a.scale"),
    "is_dir": ("(HERE / 'lora').is_dir()", "mkdir lora"),
    "new_folder": ("len(list((HERE / 'adapters').glob('*')))", "mkdir adapters; touch adapters/a"),
    "pattern": ("len(glob.glob(f'{HERE}/runs/*/file'))", "touch runs/a/file"),
    "access": ("os.access(HERE / 'flag', os.R_OK)", "touch flag"),
    "file_link": ("(HERE / 'latest').resolve().read_text()", "ln -sf two latest"),
    "folder_link": ("((HERE / 'current').resolve() / 'file').read_text()", "ln -sfn new current"),
    "symbolic_link": ("through_temporary_link(os.symlink)", "echo 2 >linked"),
    "hard_link": ("through_temporary_link(os.link)", "echo 2 >linked"),
    "appended": ("read_while_appending()", "echo 2 >appended"),
    "table": ("written('table', '1').read_text()", "echo 2 >table"),
    "module": ("importlib.import_module(written('late.py', 'N = 1').stem).N", "echo 'N = 2.0' >late.py"),
    "variables": ("sum(name.startswith('SHIFT_') for name, _ in os.environ.items())", "true"),
}
UNCHANGED = {
    "named_temporary": "through_temporary_file(tempfile.NamedTemporaryFile)",
    "unnamed_temporary": "through_temporary_file(tempfile.TemporaryFile)",
    "log": "with_log()",
}


@pytest.fixture(scope="module")
def second_run(run_case, tmp_path_factory):
    folder, cache = tmp_path_factory.mktemp("cases"), tmp_path_factory.mktemp("cache")
    values = {name: value for name, (value, _) in EDITED.items()} | UNCHANGED
    calls = [CALL.format(name=name, value=value) for name, value in values.items()]
    (folder / "calls.py").write_text(CODE + "".join(calls))
    for name in values:
        config = {"in_features": 8, "out_features": 8}
        model = {"python": "torch.nn:Linear", "config": config, "call": f"calls.py:{name}"}
        inputs = {"input": {"shape": ["batch", 8]}}
        write_case(folder, {"model": model, "inputs": inputs, "matrix": {"batch": 2}}, name)

    subprocess.run(["sh", "-ec", BEFORE], cwd=folder, check=True)
    first = run_case(folder, "--cache", cache)
    assert first.code == 0, first.output
    subprocess.run(["sh", "-ec", "\n".join(edit for _, edit in EDITED.values())], cwd=folder, check=True)
    return run_case(folder, "--cache", cache, env={"SHIFT_NEW": "1"})


@pytest.mark.parametrize("name", [*EDITED, *UNCHANGED])
def test_a_reference_is_reused_only_if_what_it_looked_at_is_unchanged(second_run, name):
    is_reused = any(each.startswith(f"{name}/reference") for each in second_run.report["cached"])
    assert (is_reused, second_run.one(case=name)["status"]) == (name in UNCHANGED, "pass")
