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
COUNTED = ["pindown_get", "pindown_get_ex", "pindown_put",
           "ucs_rcache_get", "ucs_rcache_region_put"]


def total(program: str, row: str, rounds: int) -> int:
    # valgrind has no userfaultfd, and a hit runs the same code under "manual" as under "auto".
    with tempfile.NamedTemporaryFile() as profile:
        done = subprocess.run(
            ["valgrind", "--tool=callgrind", f"--callgrind-out-file={profile.name}",
             *(f"--toggle-collect={name}" for name in COUNTED), program, row, str(rounds)],
            env=os.environ | {"PINDOWN_MONITOR": "manual"}, capture_output=True, text=True)
    found = re.search(r"Collected : (\d+)", done.stderr)
    if done.returncode or not found:
        sys.exit(done.stderr)
    return int(found[1])


def per_hit(program: str, row: str) -> float:
    """Inside get and put. The difference of two runs leaves the set-up out."""
    return (total(program, row, 2) - total(program, row, 1)) / HITS_PER_ROUND


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("rows", nargs="+", metavar="ROW[=COUNT]", help="a count is compared with")
    options = parser.parse_args()
    if not shutil.which("valgrind"):
        print("skipped: valgrind is not installed")
        return SKIPPED
    status = 0
    for row, _, recorded in (word.partition("=") for word in options.rows):
        count = per_hit(options.program, row)
        print(f"{os.path.basename(options.program)} {row}: {count:.0f} instructions")
        if recorded and not 0 < count < 1.1 * float(recorded):
            print(f"none, or a tenth or more above the recorded {recorded}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
