# SPDX-License-Identifier: MIT
"""Counts the instructions of a hit with callgrind, and fails if they have grown by a tenth."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile

HITS_PER_ROUND = 1 << 18  # PICKS in rows.h
SKIPPED = 77


def total(program: str, row: str, rounds: int) -> int:
    # valgrind has no userfaultfd, and a hit runs the same code under "manual" as under "auto".
    with tempfile.NamedTemporaryFile() as profile:
        done = subprocess.run(
            ["valgrind", "--tool=callgrind", f"--callgrind-out-file={profile.name}", program, row,
             str(rounds)],
            env=os.environ | {"PINDOWN_MONITOR": "manual"}, capture_output=True, text=True)
    found = re.search(r"Collected : (\d+)", done.stderr)
    if done.returncode or not found:
        sys.exit(done.stderr)
    return int(found[1])


def per_hit(program: str, row: str) -> float:
    """Get, put and the loop around them. The difference of two runs leaves the set-up out."""
    return (total(program, row, 2) - total(program, row, 1)) / HITS_PER_ROUND


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--recorded", type=float, help="the count to compare with")
    options = parser.parse_args()
    if not shutil.which("valgrind"):
        print("skipped: valgrind is not installed")
        return SKIPPED
    counts = {row: per_hit(options.program, row) for row in ("hit-one", "hit-thousand", "hit-part")}
    for row, count in counts.items():
        print(f"{os.path.basename(options.program)} {row}: {count:.0f} instructions")
    if options.recorded and max(counts.values()) >= 1.1 * options.recorded:
        print(f"a tenth or more above the recorded {options.recorded:g}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
