# SPDX-License-Identifier: MIT
"""Runs programs under pindown run, and checks what it reports."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

PINDOWN = os.environ["PINDOWN"]
SUBJECTS = Path(os.environ["SUBJECTS"])
TIMEOUT = 180 * int(os.environ.get("TEST_TIME_SCALE", "1"))
FOUND = 9
SKIP = 77

JEMALLOC = {"LD_PRELOAD": "libjemalloc.so.2", "MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0"}

# One bug for each group of ways to replace pages, and the call that the report must name.
PLANTED = {
    "mappings": "munmap",
    "advice": "madvise",
    "heap": "munmap",
    "allocators": "madvise",
    "past-libc": "munmap",
    "shared": "shmdt",
    "runtime": "madvise",
    "threads": "munmap",
    "rivals": "munmap",
    "two-caches": "madvise",
    "device-memory": "mmap",
}


def subject(name):
    if name.startswith("on-") and not (SUBJECTS / name).exists():
        raise unittest.SkipTest(f"{name} was not built: its library is not installed")
    return SUBJECTS / name


def installed(name):
    if not shutil.which(name):
        raise unittest.SkipTest(f"{name} is not installed")
    return name


class Run:
    """One pindown run, started at once. finish() waits for it and reads its files."""

    def __init__(self, case, command, options=(), env=None, **popen):
        self.folder = case.scratch() / "reports"
        words = [PINDOWN, "run", "--error-exitcode", FOUND, "--json", self.folder]
        words += [*case.options, *options, "--"]
        streams = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.process = subprocess.Popen(
            [str(word) for word in [*words, *command]],
            env={**os.environ, **(env or {})},
            start_new_session=True,
            bufsize=0,
            **{**streams, **popen},
        )
        case.addCleanup(self.stop)

    def stop(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate()

    def finish(self, feed=b""):
        out, err = self.process.communicate(feed, timeout=TIMEOUT)
        self.status = self.process.returncode
        self.out = (out or b"").decode(errors="surrogateescape")
        self.err = (err or b"").decode()
        self.reports = [json.loads(path.read_bytes()) for path in self.folder.iterdir()]
        self.findings = [found for report in self.reports for found in report["findings"]]
        if self.status == SKIP:
            raise unittest.SkipTest(self.err.splitlines()[0])
        return self

    def total(self, group, name):
        return sum(report[group][name] for report in self.reports)

    def places(self):
        lines = [line.split() for line in self.out.splitlines()]
        return [(w[0], w[1], int(w[2])) for w in lines if len(w) == 3 and w[1].endswith(".c")]


class Case(unittest.TestCase):
    options = ()

    def scratch(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        return Path(folder.name)

    def trace(self, *command, **settings):
        return Run(self, command, **settings).finish()

    def assert_places(self, run, entry):
        """Each place that the program printed is in the stack for its role."""
        self.assertTrue(run.places(), run.out)
        for role, file, line in run.places():
            if role == "release" and "releases have no stack" in run.err:
                continue
            stack = [(Path(f.get("file", "")).name, f.get("line")) for f in entry[role]["stack"]]
            self.assertIn((file, line), stack, f"{role}\n{run.err}")

    def assert_caught(self, run, count=1):
        self.assertEqual(run.status, FOUND, run.err)
        self.assertEqual(len(run.findings), 1, run.err)
        self.assertEqual(run.total("operations", "stale"), count, run.err)
        self.assert_places(run, run.findings[0])
        return run.findings[0]

    def assert_clean(self, run, at_least=1):
        self.assertEqual(run.status, 0, run.out + run.err)
        self.assertEqual(run.findings, [], run.err)
        self.assertGreaterEqual(run.total("operations", "checked"), at_least, run.err)
        self.assertEqual(run.total("operations", "unchecked"), 0, run.err)
        self.assertIn("no stale registration in", run.err)

    def assert_planted_bugs_caught(self, program):
        for scene, call in PLANTED.items():
            with self.subTest(scene):
                run = self.trace(program, scene, env=JEMALLOC if scene == "allocators" else None)
                self.assertIn("device old", run.out, run.err)
                if scene == "shared" and "libc hooks" not in run.err:
                    self.skipTest("only the hooks see shmdt, and they do not work here")
                release = self.assert_caught(run)["release"]
                if release["seen_by"] == "hook":
                    self.assertEqual(release["call"], call)
