# SPDX-License-Identifier: MIT
"""The tracer leaves a program its descriptors and its address space."""

import unittest

from tracing import Case, installed, subject

LIMIT_KIB = 200_000


class Footprint(Case):
    def test_a_shell_can_redirect_any_descriptor(self):
        for number in 499, 500, 501, 502, 503:
            redirect = f"exec {number}>f; echo hi >&{number}"
            for script in redirect, f"({redirect})", f"echo hi {number}>f >&{number}":
                with self.subTest(script):
                    folder = self.scratch()
                    run = self.trace(installed("bash"), "-c", script, cwd=folder)
                    self.assertEqual((run.status, (folder / "f").read_text()), (0, "hi\n"), run.err)

    def under_limit(self, *command):
        return self.trace("sh", "-c", f'ulimit -v {LIMIT_KIB} && exec "$@"', "sh", *command)

    def test_it_takes_an_eighth_of_a_small_address_space_at_most(self):
        grep = ["grep", "VmSize", "/proc/self/status"]
        traced = self.under_limit(*grep)
        plain = self.under_limit("env", "-u", "LD_PRELOAD", *grep)
        self.assertIn("2 programs followed, 2 with a monitor", traced.err)
        taken = int(traced.out.split()[1]) - int(plain.out.split()[1])
        self.assertLess(taken, LIMIT_KIB // 8)

    def test_a_finding_has_its_stacks_in_a_small_address_space(self):
        self.assert_caught(self.under_limit(subject("planted-uring"), "advice"))

    def test_stacks_past_the_room_of_a_small_address_space_are_only_counted(self):
        run = self.under_limit(subject("fake-calls"), subject("libfake-verbs.so"), "flood")
        self.assertEqual(run.total("operations", "stale"), 65536, run.err)
        self.assertIn("details are missing", run.err)


if __name__ == "__main__":
    unittest.main()
