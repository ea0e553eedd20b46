# SPDX-License-Identifier: MIT
"""Plays the scenes of the failing programs, and checks how pindown run explains them."""

import mmap
import os
import re
from pathlib import Path
from typing import NamedTuple

from tracing import Case

FAILING = Path(os.environ["FAILING"])
PAGE = mmap.PAGESIZE


class Why(NamedTuple):
    """A failure's cause, a pattern for its reason, and a part of its remedy."""

    cause: str
    reason: str
    remedy: str


UNKNOWN = Why("unknown", "^not known$", "")
HOLE = Why("hole", "nothing is mapped at 0x", "was not freed")
READ_ONLY = Why("read_only", "is read-only", "use writable memory")
NO_ACCESS = Why("no_access", "is PROT_NONE", "leave out guard pages")
LOCK_LIMIT = Why("lock_limit", "RLIMIT_MEMLOCK", "limits.conf")
EMPTY = Why("empty", "the length is 0", "do not register empty buffers")
DISK_FILE = Why("file_mapping", r"maps /.*/data\\x1b\[2J\\xff-", "a memfd")

# The scenes that are explained alike on verbs and on io_uring.
MEMORY = {
    "hole": HOLE,
    "read-only": READ_ONLY,
    "guard-page": NO_ACCESS,
    "short-file": Why("no_page", "^/memfd:short .*has no page", "as long as the mapping"),
    "after-shared-memory": READ_ONLY,
    "no-descriptors": UNKNOWN,
}
LIMITS = {
    "lock-limit": LOCK_LIMIT,
    "soft-limit": Why("lock_limit", "RLIMIT_MEMLOCK", "ulimit -l $(ulimit -Hl)"),
}


def printed(run, name, key):
    """The value of a line "NAME KEY VALUE !" from the program, or None."""
    match = re.search(rf"^{name} {key} (\S+) !$", run.out, re.MULTILINE)
    return match and match[1]


def failures_of(run, scene):
    pid = int(printed(run, scene, "pid"))
    return [each for report in run.reports if report["pid"] == pid for each in report["failures"]]


class Explaining(Case):
    def play(self, device, *scenes):
        run = self.trace(FAILING / f"failing-{device}", *scenes)
        self.assertEqual((run.status, run.findings), (0, []), run.err)
        self.assertNotIn("\033", run.err)
        return run

    def need_gpu(self):
        if "LIBCUDA" not in os.environ:
            self.skipTest("the stand-in for CUDA was not built: cuda.h is not installed")

    def assert_at(self, run, role, entry):
        """The place that the program printed for a role is in the entry's stack. Returns it."""
        (place,) = {(file, line) for name, file, line in run.places() if name == role}
        stack = [(Path(frame.get("file", "")).name, frame.get("line")) for frame in entry["stack"]]
        self.assertIn(place, stack, run.err)
        return f"{place[0]}:{place[1]}\n"

    def assert_why(self, run, scene, failure, why):
        self.assertEqual(failure["cause"], why.cause, run.err)
        self.assertRegex(failure["reason"], why.reason)
        self.assertIn(printed(run, scene, "at") or "", failure["reason"])
        self.assertIn(why.remedy, failure["remedy"])
        self.assertEqual(bool(failure["remedy"]), bool(why.remedy))
        return self.assert_at(run, scene, failure)

    def explain(self, device, scenes):
        """Each scene has one failure, which the JSON and the text explain. Returns the run."""
        run = self.play(device, *scenes)
        for scene, why in scenes.items():
            with self.subTest(scene):
                (failure,) = failures_of(run, scene)
                place = self.assert_why(run, scene, failure, why)
                self.assert_printed(run, scene, failure, place)
        return run

    def assert_printed(self, run, scene, failure, place):
        mark = f"(process {printed(run, scene, 'pid')})"
        (block,) = [text for text in run.err.split("\n\n") if mark in text.partition("\n")[0]]
        self.assertIn(place, block)
        self.assertIn(f"  cause: {failure['reason']}", block)
        self.assertIn(failure["remedy"], block)
        summary = run.err.partition("pindown run: failed registrations\n")[2]
        self.assertIn(f": {failure['cause']}\n", summary)

    def assert_holders(self, run, charged_to):
        """The scene lock-limit names its three largest call sites, in order."""
        (failure,) = failures_of(run, "lock-limit")
        lock = failure["lock_limit"]
        pages = [lock[key] // PAGE for key in ("limit", "needed", "own", "others")]
        self.assertEqual((lock["charged_to"], pages), (charged_to, [256, 100, 161, 0]))
        held = [(site["count"], site["bytes"] // PAGE) for site in lock["sites"]]
        self.assertEqual(held, [(1, 100), (4, 40), (1, 20)])
        for rank, site in zip(("first", "second", "third"), lock["sites"]):
            place = self.assert_at(run, f"{rank}-holder", site)
            self.assertRegex(run.err, rf"KiB in {site['count']} registrations? at .* {place}")
