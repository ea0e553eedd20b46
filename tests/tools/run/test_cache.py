# SPDX-License-Identifier: MIT
"""The cache under an unchanged verbs program, on real verbs: with pindown run, and on its own."""

import json
import os
import subprocess
import unittest
from pathlib import Path

import test_verbs
from tracing import PINDOWN, TIMEOUT, Case, subject

LIBRARY = os.environ["CACHE_LIBRARY"]
SYSTEM_PYTHON = "/usr/bin/python3"  # where distributions install pyverbs
ROUNDS = 40


class Calls(Case):
    def alone(self, scene, **env):
        command = [subject("cached-calls"), scene]
        done = subprocess.run(
            command, env={**os.environ, **env}, capture_output=True, text=True, timeout=TIMEOUT
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        return done

    def play(self, scene, *options, **env):
        run = self.trace(subject("cached-calls"), scene, options=options, env=env)
        self.assertEqual((run.status, run.findings), (0, []), run.err)
        return run

    def counts(self, run):
        return run.total("cache", "hits"), run.total("cache", "misses")

    def test_a_plain_run_names_the_option_and_what_it_would_save(self):
        run = self.play("repeat")
        self.assertRegex(run.err, rf"--cache=remote would save {2 * ROUNDS - 5} reg.*\n$")
        self.assertRegex(self.play("lock-limit").err, r"--cache would save 3 registrations\n$")

    def test_remote_rights_are_cached_only_on_request(self):
        run = self.play("repeat", "--cache")
        self.assertEqual(self.counts(run), (ROUNDS - 4, 4))
        self.assertIn(f"the cache saved {ROUNDS - 4} of the {ROUNDS} registrations", run.err)
        self.assertIn(f"--cache=remote would save {ROUNDS - 1} more registrations", run.err)
        self.assertIn("the old key is dead", self.play("old-key", "--cache").out)

    def test_the_remote_form_registers_only_new_pages(self):
        run = self.play("repeat", "--cache=remote")
        self.assert_clean(run, at_least=ROUNDS)
        self.assertEqual(self.counts(run), (2 * ROUNDS - 5, 5))
        self.assertNotIn("would save", run.err)
        for site in run.reports[0]["sites"]:
            self.assert_places(run, {"registration": site})
            self.assertNotIn("libpindown", site["stack"][0]["module"])

    def test_each_scene_passes_with_no_cache_and_hits_with_it(self):
        for scene, hits in {
            "slices": 2 * ROUNDS - 2,
            "shared-pool": 2 * ROUNDS - 5,
            "deallocate": 3,
            "forks": 2 * ROUNDS - 6,
            "lock-limit": 2,
            "as-efa": 2,
            "threads": 2 * ROUNDS,
        }.items():
            with self.subTest(scene):
                self.alone(scene)
                run = self.play(scene, "--cache=remote")
                self.assertGreaterEqual(run.total("cache", "hits"), hits, run.err)

    def test_a_region_can_be_registered_again(self):
        self.assertIn("moved", self.play("reregister", "--cache=remote").out)

    def test_a_right_that_is_taken_away_ends_the_key(self):
        self.assertIn("the old key is dead", self.play("revoke", "--cache=remote").out)

    def test_other_kinds_and_errors_pass_through(self):
        run = self.play("pass-through", "--cache=remote")
        self.assertEqual(run.out, self.alone("pass-through").stdout)
        self.assertIn("windows: registered", run.out)
        self.assertIn("--cache had no effect", run.err)

    def test_fork_marks_that_the_kernel_does_not_need_leave_the_cache_on(self):
        run = self.play("forks", "--cache=remote", RDMAV_FORK_SAFE="1")
        self.assertGreaterEqual(run.total("cache", "hits"), 2 * ROUNDS - 6, run.err)

    def test_it_works_as_a_plain_preload(self):
        self.assertIn("is dead", self.alone("old-key", LD_PRELOAD=LIBRARY).stdout)
        remote = {"LD_PRELOAD": LIBRARY, "PINDOWN_CACHE": "remote"}
        self.assertIn("the old key works", self.alone("old-key", **remote).stdout)
        for scene in "repeat", "forks", "threads":
            with self.subTest(scene):
                self.assertEqual(self.alone(scene, **remote).stderr, "")

    def test_stat_shows_a_cache_for_each_domain(self):
        env = {**os.environ, "LD_PRELOAD": LIBRARY, "PINDOWN_CACHE": "remote"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([subject("cached-calls"), "wait"], env=env, **pipes) as program:
            self.assertIn(b"ready\n", iter(program.stdout.readline, b""))
            report = subprocess.check_output([PINDOWN, "stat", "--json", str(program.pid)])
        totals = [cache["total"] for cache in json.loads(report)["caches"]]
        self.assertEqual([(t["gets"], t["misses"]) for t in totals], [(ROUNDS, 4), (ROUNDS, 1)])

    def test_a_cache_that_would_go_stale_stays_off_and_says_why(self):
        run = self.play("repeat", "--cache=remote", PINDOWN_MONITOR="manual")
        self.assertEqual(self.counts(run), (0, 0))
        self.assertIn("PINDOWN_MONITOR is manual", run.err)


class CorrectPrograms(test_verbs.CorrectPrograms):
    options = ("--cache=remote",)

    def assert_clean(self, run, at_least=1):
        super().assert_clean(run, at_least)
        self.assertGreater(run.total("cache", "misses"), 0, run.err)
        self.assertEqual([w for report in run.reports for w in report["cache"]["warnings"]], [])

    def test_pyverbs(self):
        if subprocess.run([SYSTEM_PYTHON, "-c", "import pyverbs"], check=False).returncode:
            self.skipTest("pyverbs is not installed")
        script = Path(__file__).parent / "subjects" / "on_pyverbs.py"
        run = self.trace(SYSTEM_PYTHON, script, test_verbs.DEVICE, 1)
        self.assert_clean(run, at_least=20)
        self.assertEqual(run.out, "device new\n" * 20)
        self.assertEqual(run.total("cache", "hits"), 36)


if __name__ == "__main__":
    unittest.main()
