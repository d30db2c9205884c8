"""Compiles headers one at a time, to find those that do not include what they use."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Parsing these is most of the time. Each is precompiled, and used only for headers that include it anyway.
SLOW_HEADERS = ("nlohmann/json.hpp", "ATen/ATen.h")


def compile_each_alone(compiler: list[str], headers: list[Path], scratch: Path) -> dict[Path, str]:
    """The compiler's messages, for each header that fails."""

    def run(header: Path, *flags: object) -> subprocess.CompletedProcess[str]:
        command = [*compiler, *map(str, flags), "-xc++", "-"]
        source = f'#include "{header}"\n'
        return subprocess.run(command, input=source, capture_output=True, text=True, check=False)

    def slow_headers_in(header: Path) -> tuple[str, ...]:
        included = run(header, "-M").stdout
        return tuple(each for each in SLOW_HEADERS if each in included)

    def precompile(names: tuple[str, ...]) -> Path:
        prefix = scratch / f"{'-'.join(Path(name).stem for name in names)}-prefix.h"
        prefix.write_text("".join(f"#include <{name}>\n" for name in names))
        subprocess.run([*compiler, "-xc++-header", prefix, "-o", f"{prefix}.gch"], check=True)
        return prefix

    def problem_of(header: Path) -> str:
        prefix = ["-Winvalid-pch", "-include", prefixes[needs[header]]] if needs[header] else []
        done = run(header, "-fsyntax-only", *prefix)
        return done.stderr or f"exit code {done.returncode}" if done.returncode else ""

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        needs = dict(zip(headers, pool.map(slow_headers_in, headers), strict=True))
        kinds = [each for each in set(needs.values()) if each]
        prefixes = dict(zip(kinds, pool.map(precompile, kinds), strict=True))
        problems = dict(zip(headers, pool.map(problem_of, headers), strict=True))
    for prefix in prefixes.values():
        Path(f"{prefix}.gch").unlink()
    return {header: problem for header, problem in problems.items() if problem}
