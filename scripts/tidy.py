"""Runs clang-tidy on sources that CMake compiles with GCC. Called by `./dev lint`.

GCC's commands need translating: clang cannot read GCC's precompiled headers, and does not know where a
conda compiler looks for system headers. Parsing ATen, nlohmann/json and GoogleTest is most of the time a
file takes, so they are precompiled again if there is a clang beside clang-tidy.
"""

import argparse
import functools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

FINDING = re.compile(r"^(?=\S.*:\d+:\d+: (?:fatal )?error: )", re.MULTILINE)
NEEDS_TOOLKIT = re.compile(r"/(cuda|nccl|stand_in/)")
TALLY = re.compile(r"^\d+ (?:warning|error)s? .*generated\.\n", re.MULTILINE)


@dataclass(frozen=True)
class Command:
    """How clang should parse one source."""

    flags: tuple[str, ...]
    prefix_header: str | None  # What CMake precompiles for it.


@functools.cache
def system_include_flags(compiler: str) -> tuple[str, ...]:
    """The compiler's search path, without the intrinsics and stddef.h that only it can parse."""
    probe = subprocess.run(
        [compiler, "-xc++", "-E", "-v", "-"], input="", capture_output=True, text=True, check=True
    )
    listed = probe.stderr.partition("#include <...>")[2].splitlines()[1:]
    folders = [Path(line.strip()).resolve() for line in listed if line.startswith(" /")]
    kept = [each for each in folders if each.name != "include-fixed" and not (each / "unwind.h").exists()]
    return ("-nostdlibinc", *(f"-isystem{each}" for each in kept))


def translate(gcc_command: str) -> Command:
    compiler, *arguments = shlex.split(gcc_command)
    flags = []
    prefix_header = None
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "-include":
            prefix_header = next(remaining)
        elif argument == "-isystem":
            flags.append(argument + next(remaining))
        elif argument.startswith(("-D", "-I", "-std=")):
            flags.append(argument)
    return Command((*flags, *system_include_flags(compiler)), prefix_header)


def read_commands(build: Path) -> dict[Path, Command]:
    entries = json.loads((build / "compile_commands.json").read_text())
    commands = {}
    for entry in entries:
        file, command = Path(entry["file"]), translate(entry["command"])
        for source in [file, *sources_in(file)] if is_unity(file) else [file]:
            commands[source] = command
    return commands


def is_unity(file: Path) -> bool:
    return file.parent.name == "unity"


def by_folder(sources: set[Path], unities: Iterable[Path]) -> list[Path]:
    """A folder that is wanted whole is checked as one file, in a sixth of the time. Those come first."""
    whole = [unity for unity in unities if sources.issuperset(sources_in(unity))]
    return [*whole, *sorted(sources.difference(*map(sources_in, whole)))]


def sources_in(unity: Path) -> list[Path]:
    """The sources of a folder that is compiled as one file."""
    roots = [*Path.cwd().glob("runner/*"), Path.cwd() / "tests"]
    paths = (root / name for name in quoted_includes(unity) for root in roots)
    return [each for each in paths if each.exists()]


@functools.cache
def quoted_includes(file: Path) -> list[str]:
    return re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE)


def source_for(file: Path, sources: Collection[Path]) -> Path | None:
    """The source through which to check a file: itself, its namesake, or the nearest that includes it."""
    if file.with_suffix(".cpp") in sources:
        return file.with_suffix(".cpp")
    headers = [
        each for folder in ("runner", "tests", "bench") for each in Path.cwd().glob(f"{folder}/**/*.h")
    ]
    reached = [file]
    for included in reached:
        for includer in [*sources, *headers]:
            if includer not in reached and any(map(included.match, quoted_includes(includer))):
                if includer in sources:
                    return includer
                reached.append(includer)
    return None


def precompile(clang: Path, command: Command, output: Path) -> Path:
    assert command.prefix_header
    options = ["-w", "-fpch-instantiate-templates", "-xc++-header", command.prefix_header]
    subprocess.run([clang, *command.flags, *options, "-o", output], check=True)
    return output


def findings_in(clang_tidy: Path, source: Path, flags: Iterable[str]) -> list[str]:
    # The build folder, and so a unity file, may lie outside the checkout.
    options = [
        "--quiet",
        "--config-file=.clang-tidy",
        *(["--checks=-bugprone-suspicious-include"] if is_unity(source) else []),
    ]
    result = subprocess.run(
        [clang_tidy, *options, source, "--", *flags], capture_output=True, text=True, check=False
    )
    if result.returncode == 0:
        return []
    findings = [each for each in FINDING.split(result.stdout) if each]
    crash = f"{source}: clang-tidy exited with {result.returncode}\n{TALLY.sub('', result.stderr)}"
    return findings or [crash]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--linters", type=Path, required=True, help="the folder of clang-tidy")
    parser.add_argument("--build", type=Path, required=True, help="the folder of compile_commands.json")
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("files", type=Path, nargs="+")
    options = parser.parse_args()

    commands = read_commands(options.build)
    alone = [each for each in commands if not is_unity(each)]
    chosen = {file: source_for(file.resolve(), alone) for file in options.files}
    sources = by_folder({each for each in chosen.values() if each}, filter(is_unity, commands))
    unchecked = [file for file, source in chosen.items() if not source]
    if not os.environ.get("CI"):
        for file in [each for each in unchecked if NEEDS_TOOLKIT.search(str(each))]:
            print(f"{file}: skipped, as this build has no CUDA toolkit or NCCL")
            unchecked.remove(file)
    for file in unchecked:
        print(f"{file}: error: nothing compiles this file, so it cannot be checked")

    clang = next(options.linters.glob("clang++*"), None)
    headers = {commands[each].prefix_header for each in sources} if clang else set()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        precompiled = {
            header: pool.submit(precompile, clang, commands[Path(f"{header}.cxx")], Path(scratch, f"{i}.pch"))
            for i, header in enumerate(headers)
            if clang and header
        }

        def check(source: Path) -> list[str]:
            command = commands[source]
            flags = list(command.flags)
            if command.prefix_header in precompiled:
                flags += ["-include-pch", str(precompiled[command.prefix_header].result())]
            return findings_in(options.linters / "clang-tidy", source, flags)

        seen = set()  # A finding in a header comes from every source that includes it.
        for findings in pool.map(check, sources):
            for finding in findings:
                if (first_line := finding.partition("\n")[0]) not in seen:
                    seen.add(first_line)
                    print(finding, end="", flush=True)
    return 1 if seen or unchecked else 0


if __name__ == "__main__":
    sys.exit(main())
