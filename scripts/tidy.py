#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""tidy.py BUILD-FOLDER JOBS FILE...: runs clang-tidy once on each file, several at a time."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

# For files that this build does not compile, whose flags clang-tidy takes from a neighbour.
INCLUDES = ["include", "src", "tests", "tools/check", "tools/common"]


def write_database(build: Path) -> Path:
    """Keeps each file's first command, since clang-tidy would run once for every one."""
    commands = json.loads((build / "compile_commands.json").read_text())
    first = {command["file"]: command for command in reversed(commands)}
    folder = build / "tidy"
    folder.mkdir(exist_ok=True)
    (folder / "compile_commands.json").write_text(json.dumps(list(first.values())))
    return folder


def is_clean(database: Path, file: Path) -> bool:
    flags = ["-Wno-unknown-warning-option", "-Wno-ignored-optimization-argument"]
    flags += [f"-idirafter{Path(folder).resolve()}" for folder in INCLUDES]
    if "aarch64" in file.name:
        flags.append("--target=aarch64-linux-gnu")
    command = ["clang-tidy", "--quiet", "-p", str(database), str(file)]
    command += [f"--extra-arg={flag}" for flag in flags]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        print(f"clang-tidy: {file}\n{result.stdout or result.stderr}", flush=True)
    return result.returncode == 0


def main() -> int:
    build, jobs, *names = sys.argv[1:]
    # The largest first, so that no core is left with one long file at the end.
    files = sorted(map(Path, names), key=lambda file: -file.stat().st_size)
    with ThreadPoolExecutor(int(jobs)) as pool:
        clean = list(pool.map(partial(is_clean, write_database(Path(build))), files))
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
