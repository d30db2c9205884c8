"""Checks the syntax of many small sources, each alone, to find headers that do not include what they use."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Parsing these is most of the time. Each is precompiled, and used only for sources that include it anyway.
SLOW_HEADERS = ("nlohmann/json.hpp", "ATen/ATen.h")


def compile_each_alone(compiler: list[str], sources: dict[str, str], scratch: Path) -> dict[str, str]:
    """The compiler's messages, by the name of each source that fails."""

    def run(name: str, *flags: object) -> subprocess.CompletedProcess[str]:
        command = [*compiler, *map(str, flags), "-xc++", "-"]
        return subprocess.run(command, input=sources[name], capture_output=True, text=True, check=False)

    def slow_headers_in(name: str) -> tuple[str, ...]:
        included = run(name, "-M").stdout
        return tuple(each for each in SLOW_HEADERS if each in included)

    def precompile(names: tuple[str, ...]) -> Path:
        prefix = scratch / f"{'-'.join(Path(name).stem for name in names)}-prefix.h"
        prefix.write_text("".join(f"#include <{name}>\n" for name in names))
        subprocess.run([*compiler, "-xc++-header", prefix, "-o", f"{prefix}.gch"], check=True)
        return prefix

    def problem_of(name: str) -> str:
        prefix = ["-Winvalid-pch", "-include", prefixes[needs[name]]] if needs[name] else []
        done = run(name, "-fsyntax-only", *prefix)
        return "" if done.returncode == 0 else f"exit code {done.returncode}: {done.stderr}"

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        needs = dict(zip(sources, pool.map(slow_headers_in, sources), strict=True))
        kinds = [each for each in set(needs.values()) if each]
        prefixes = dict(zip(kinds, pool.map(precompile, kinds), strict=True))
        problems = dict(zip(sources, pool.map(problem_of, sources), strict=True))
    for prefix in prefixes.values():
        Path(f"{prefix}.gch").unlink()
    return {name: problem for name, problem in problems.items() if problem}
