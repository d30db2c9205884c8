"""Every command's --help, and completion in a real bash."""

import os
import pty
import re
import select
import shlex
import subprocess

import pytest
from conftest import BINARY, TIMEOUT_SECONDS


@pytest.fixture(scope="module")
def helps(lockstep):
    listing = re.split("(?i)subcommands:", lockstep("--help").stdout)[1].split("Example:")[0]
    names = re.findall(r"^  (\w+) ", listing, re.MULTILINE)
    assert {"run", "report", "completion"} <= set(names)
    return {name: lockstep(name, "--help") for name in names}


def flags_in(text):
    return set(re.findall(r"^ +(?:-h, *)?(--[\w-]+)", text.split("Example")[0], re.MULTILINE))


def complete(*words):
    script = f"""source <({shlex.quote(str(BINARY))} completion bash)
        COMP_WORDS=(lockstep "$@") COMP_CWORD=$#
        _lockstep; echo "${{COMPREPLY[@]}}" """
    done = subprocess.run(["bash", "-uc", script, "bash", *words], capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return set(done.stdout.split())


def test_every_command_has_an_example_with_flags_that_it_takes(helps):
    for name, result in helps.items():
        assert result.code == 0
        example = re.search(rf"^Examples?:\n *(.*lockstep {name}\b.*)", result.stdout, re.MULTILINE)
        assert example, name
        assert set(re.findall(r" (--[\w-]+)", example[1].split(f"lockstep {name}")[1])) <= flags_in(
            result.stdout
        )


def test_completion_offers_every_command_and_flag_that_help_lists(helps):
    assert complete("") == set(helps)
    assert complete("--") == {"--help", "--version"}
    for name, result in helps.items():
        assert complete(name, "--") == flags_in(result.stdout)


def test_completion_offers_the_values_of_a_flag():
    assert complete("run", "a.yaml", "--device", "c") == {"cpu", "cuda"}
    assert complete("run", "--device", "=", "a") == {"auto"}
    assert complete("run", "--launcher", "=") == {"mpirun", "srun"}
    assert complete("completion", "") == {"bash"}
    assert complete("nonsense", "--") == complete("run", "$(false)") == set()


def test_the_tab_key_completes_commands_flags_and_paths(lockstep, tmp_path):
    (tmp_path / "my case.yaml").touch()
    (tmp_path / "rc").write_text(
        lockstep("completion", "bash").stdout + 'lockstep() { printf "<%s>" "$@"; }\n'
    )
    ours, theirs = pty.openpty()
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TERM": "xterm", "INPUTRC": "/dev/null"}
    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    shell = subprocess.Popen(
        ["bash", "--rcfile", "rc", "-i"], cwd=tmp_path, env=env, start_new_session=True, **terminal
    )
    os.write(ours, b"lockstep ru\tmy\t--dev\tcp\t--tag my\t --resu\t; exit\n")
    shell.wait(TIMEOUT_SECONDS)
    shown = b""
    while select.select([ours], [], [], 0)[0]:
        shown += os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert b"<run><my case.yaml><--device><cpu><--tag><my><--resume>" in shown


def test_another_shell_is_rejected(lockstep):
    result = lockstep("completion", "fish")
    assert (result.code, result.stdout) == (2, "")
    assert "unknown value 'fish'" in result.stderr
