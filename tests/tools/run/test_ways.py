# SPDX-License-Identifier: MIT
"""Every way of replacing pages that pindown check knows, against what the device really saw."""

import subprocess
import unittest

from tracing import JEMALLOC, Case, subject

# No monitor is told of these. The summary says so whenever such memory is registered.
UNSEEN = {"ftruncate", "punch-hole", "private-file",
          "other-ftruncate", "other-punch-hole", "other-remove"}

# The kernel may replace these pages whenever it likes, though it seldom does.
GIVEN_UP = {"madv-free"}


def ways():
    for line in subprocess.check_output([subject("ways")], text=True).splitlines():
        name, preload, beyond_the_monitor = line.split()
        if beyond_the_monitor == "0":
            yield name, {} if preload == "-" else {**JEMALLOC, "LD_PRELOAD": preload}


class Ways(Case):
    def test_a_cache_that_is_told_nothing_is_caught_just_when_it_goes_stale(self):
        caught = 0
        for name, env in ways():
            with self.subTest(name):
                run = self.trace(subject("ways"), name, "manual", env=env)
                self.assertIn("device", run.out, run.err)
                if "libc hooks and userfaultfd" not in run.err:
                    self.skipTest("the hooks and userfaultfd do not both work here")
                if name in UNSEEN:
                    self.assertIn("truncation and hole punching are not seen", run.err)
                elif name not in GIVEN_UP:
                    self.assertEqual(bool(run.findings), "device old" in run.out, run.err)
                caught += bool(run.findings)
        print(f"caught {caught} ways")

    def test_pindowns_own_cache_has_no_finding(self):
        for name, env in ways():
            with self.subTest(name):
                run = self.trace(subject("ways"), name, "auto", env=env)
                if "libc hooks and userfaultfd" not in run.err:
                    self.skipTest("the hooks and userfaultfd do not both work here")
                self.assertIn("device new", run.out, run.err)
                self.assert_clean(run)


if __name__ == "__main__":
    unittest.main()
