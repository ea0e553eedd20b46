# SPDX-License-Identifier: MIT
"""Failed registrations on io_uring, and on a stand-in for what Soft-RoCE lacks."""

import errno
import json
import os
import signal
import time
import unittest

from explaining import (
    DISK_FILE,
    EMPTY,
    FAILING,
    HOLE,
    LIMITS,
    LOCK_LIMIT,
    MEMORY,
    NO_ACCESS,
    PAGE,
    READ_ONLY,
    UNKNOWN,
    Explaining,
    Why,
    failures_of,
    printed,
)

from tracing import TIMEOUT, Run


class Uring(Explaining):
    def test_memory_that_cannot_be_pinned(self):
        run = self.explain("uring", MEMORY)
        self.assertEqual(run.total("registrations", "failed"), len(MEMORY))
        self.assertEqual({report["verdict"] for report in run.reports}, {"unchecked"})
        self.assertEqual([report for report in run.reports if report["sites"]], [])

    def test_a_file_on_disk_is_named_safely(self):
        self.explain("uring", {"disk-file": DISK_FILE})

    def test_gpu_memory(self):
        self.need_gpu()
        self.explain("uring", {"gpu": Why("gpu_memory", "GPU memory", "through host memory")})

    def test_wrong_arguments(self):
        scenes = {
            "too-large": Why("too_large", "at most 1 [GT]iB", "in pieces"),
            "empty": EMPTY,
            "too-many": Why("too_many_regions", "at most 16384 buffers", "several rings"),
            "bad-array": Why("bad_array", "cannot be read", "check the pointer"),
            "bad-tags": UNKNOWN,
            "second-table": Why("table_exists", "already", "io_uring_unregister_buffers"),
            "no-table": Why("no_slot", "0 slots", "large enough"),
            "past-table": Why("no_slot", "16 slots", "large enough"),
        }
        self.explain("uring", scenes)

    def test_another_threads_ring(self):
        self.explain(
            "uring", {"wrong-thread": Why("wrong_thread", "SINGLE_ISSUER", "that submits")}
        )

    def test_the_buffer_at_fault_is_named(self):
        scenes = {"third-of-four": READ_ONLY, "update-stops": READ_ONLY, "by-system-call": HOLE}
        run = self.explain("uring", scenes)
        found = [failures_of(run, scene)[0] for scene in scenes]
        self.assertEqual(
            [(each["buffer"], each["buffers"], each["errno"]) for each in found],
            [(2, 4, errno.EFAULT), (1, 3, 0), (1, 2, errno.EFAULT)],
        )
        self.assertIn("at index 2 of the call's 4 buffers", run.err)

    def test_the_lock_limit_and_the_call_sites_that_hold_it(self):
        run = self.explain("uring", {**LIMITS, "second-does-not-fit": LOCK_LIMIT})
        self.assert_holders(run, "user")
        (failure,) = failures_of(run, "second-does-not-fit")
        self.assertEqual((failure["buffer"], failure["lock_limit"]["needed"]), (1, 301 * PAGE))

    def test_the_lock_limit_binds_the_root_of_a_container(self):
        self.explain("uring", {"container-root": LOCK_LIMIT})

    def test_another_process_that_holds_the_limit_is_named(self):
        run = self.explain("uring", {"other-process": LOCK_LIMIT})
        lock = failures_of(run, "other-process")[0]["lock_limit"]
        holder = {"pid": int(printed(run, "holder", "pid")), "name": r"hog\x1b[2J"}
        self.assertEqual(lock["processes"], [{**holder, "bytes": 200 * PAGE}])
        self.assertIn(f"in {holder['name']} (process {holder['pid']})", run.err)

    def test_the_limit_is_not_blamed_if_its_holder_cannot_be_seen(self):
        run = self.explain("uring", {"hidden-process": UNKNOWN})
        self.assertEqual(failures_of(run, "hidden-process")[0]["lock_limit"]["others"], 0)
        self.assertIn("processes that cannot be seen", run.err)


class Repeats(Explaining):
    def test_a_retry_loop_is_counted_and_not_examined_again(self):
        for scene, examined in ("same-again", 1), ("others-again", 32):
            with self.subTest(scene):
                run = self.explain("uring", {scene: READ_ONLY})
                (failure,) = failures_of(run, scene)
                self.assertEqual((failure["count"], failure["examined"]), (5000, examined))
                self.assertEqual(run.err.count("cause:"), 1)
                self.assertRegex(run.err, r"failed registrations\n +5000  ")

    def test_two_causes_at_one_call_site_are_kept_apart(self):
        run = self.play("uring", "two-causes")
        first, second = failures_of(run, "two-causes")
        for failure, why in (first, READ_ONLY), (second, NO_ACCESS):
            self.assert_why(run, "two-causes", failure, why)
            self.assertEqual((failure["count"], failure["examined"]), (3, 1))

    def test_the_same_failure_in_many_processes_is_explained_once(self):
        run = self.play("uring", *["hole"] * 8)
        self.assertEqual(sum(len(report["failures"]) for report in run.reports), 8)
        self.assertEqual(run.err.count("cause:"), 1)
        self.assertRegex(run.err, r"failed registrations\n +8  ")

    def test_only_the_first_twenty_different_failures_are_printed(self):
        scenes = [*MEMORY, "empty", "too-many", "too-large", "bad-array", "bad-tags", "no-table"]
        scenes += ["past-table", "second-table", "third-of-four", "update-stops", "by-system-call"]
        run = self.play("uring", *scenes, "two-causes", "same-again", "others-again")
        self.assertEqual(sum(len(report["failures"]) for report in run.reports), 21)
        self.assertEqual(run.err.count("cause:"), 20)
        self.assertIn("further failed registrations are only counted", run.err)

    def test_examining_is_no_cancellation_point(self):
        (failure,) = failures_of(self.play("uring", "cancelled"), "cancelled")
        self.assertEqual(failure["cause"], "read_only")

    def test_a_job_that_hangs_and_is_killed_has_been_explained(self):
        run = Run(self, [FAILING / "failing-uring", "hang"])
        deadline = time.monotonic() + TIMEOUT
        while not any(path.stat().st_size for path in run.folder.glob("*.json")):
            if run.process.poll() is not None:
                self.fail(run.finish().err)
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)
        while b"remedy: use writable memory" not in (line := run.process.stderr.readline()):
            self.assertTrue(line)
        os.killpg(run.process.pid, signal.SIGKILL)
        run.finish()
        (path,) = run.folder.iterdir()
        (failure,) = json.loads(path.read_bytes())["failures"]
        self.assert_why(run, "hang", failure, READ_ONLY)


class SmallDevice(Explaining):
    def test_the_limits_of_a_device(self):
        scenes = {
            "all-regions": Why("too_many_regions", "device's 3 regions", "deregister idle"),
            "regions-to-spare": UNKNOWN,
            "too-large": Why("too_large", "at most 1 MiB", "in pieces"),
        }
        self.explain("small-device", scenes)

    def test_the_lock_limit_is_not_blamed_where_it_does_not_bind(self):
        self.explain("small-device", {"privileged": UNKNOWN})

    def test_rereg_and_dmabuf(self):
        not_dmabuf = Why("not_dmabuf", "is not a dma-buf", "that the export returned")
        scenes = {
            "rereg-for-writing": READ_ONLY,
            "closed-dmabuf": not_dmabuf,
            "not-dmabuf": not_dmabuf,
        }
        self.explain("small-device", scenes)

    def test_a_probe_gets_one_quiet_line(self):
        run = self.play("small-device", "probe")
        self.assertEqual([each["cause"] for each in failures_of(run, "probe")], ["probe"])
        self.assertIn("1 failed call only tested for dma-buf support (not an error)", run.err)
        self.assertNotRegex(run.err, "cause:|failed registrations")

    def test_the_probes_of_a_large_job_leave_room_for_a_real_failure(self):
        run = self.play("small-device", *["probe"] * 520, "too-large")
        self.assertEqual([each["cause"] for each in failures_of(run, "too-large")], ["too_large"])
        self.assertEqual(run.total("gaps", "dropped"), 0)

    def test_failures_that_do_not_fit_are_still_counted(self):
        run = self.play("small-device", *["not-dmabuf"] * 520)
        self.assertEqual(run.total("registrations", "failed"), 520)
        self.assertEqual(run.total("gaps", "dropped"), 520 - 511)


if __name__ == "__main__":
    unittest.main()
