# SPDX-License-Identifier: MIT
"""Failed registrations on real verbs. It changes system settings, so it runs only in the guest."""

import os
import subprocess
import unittest
from pathlib import Path

from explaining import (
    DISK_FILE,
    EMPTY,
    HOLE,
    LIMITS,
    LOCK_LIMIT,
    MEMORY,
    PAGE,
    UNKNOWN,
    Explaining,
    Why,
    failures_of,
)


def setUpModule():
    if "SOFTROCE_ADDR" not in os.environ:
        raise unittest.SkipTest("this is not the Soft-RoCE guest")
    Path("/proc/sys/vm/nr_hugepages").write_text("2")
    groups = Path("/sys/fs/cgroup")
    subprocess.run(["mount", "-t", "cgroup2", "none", groups], check=True)
    (groups / "cgroup.subtree_control").write_text("+rdma")
    (groups / "job/rank").mkdir(parents=True)
    (groups / "job/rdma.max").write_text(f"{os.environ['PINDOWN_TEST_DEVICE']} hca_object=3")


class Verbs(Explaining):
    def test_memory_that_cannot_be_pinned(self):
        scenes = {
            "disk-file": DISK_FILE,
            "only-reading": HOLE,
            "device-memory": Why("device_mapping", r"\(/dev/mem\) is a driver's", "as a dma-buf"),
        }
        self.explain("verbs", {**MEMORY, **scenes})

    def test_the_limits(self):
        scenes = {
            "zero-limit": LOCK_LIMIT,
            "full-cgroup": Why("too_many_regions", "cgroup /job has all of the 3 ", "rdma.max"),
        }
        self.assert_holders(self.explain("verbs", {**LIMITS, **scenes}), "process")

    def test_verbs_and_io_uring_are_charged_differently(self):
        failures = failures_of(self.play("verbs", "with-a-ring"), "with-a-ring")
        self.assertEqual([each["cause"] for each in failures], ["lock_limit"] * 2)
        locks = [each["lock_limit"] for each in failures]
        held = [(lock["charged_to"], lock["own"] // PAGE, len(lock["sites"])) for lock in locks]
        self.assertEqual(held, [("user", 200, 1), ("process", 300, 2)])

    def test_wrong_arguments(self):
        scenes = {
            "too-large": Why("too_large", "at most 16.0 TiB", "check the length"),
            "empty": EMPTY,
            "bad-access": Why("bad_access", "need local write", "IBV_ACCESS_LOCAL_WRITE"),
            "on-demand": Why("unsupported", "on-demand paging", "IBV_ACCESS_ON_DEMAND"),
            "dmabuf": Why("unsupported", "dma-buf", "peer-memory driver"),
            "rereg": Why("unsupported", "cannot change a region", "register it again"),
        }
        self.explain("verbs", scenes)

    def test_fork_marks(self):
        scenes = {
            "fork-marks": Why("fork_marks", "huge page of 2 MiB", "RDMAV_HUGEPAGES_SAFE=1"),
            "huge-without-marks": UNKNOWN,
            "marked-hole": HOLE,
        }
        self.explain("verbs", scenes)
        self.assertEqual(self.play("verbs", "fork-marks-cured").total("registrations", "count"), 1)

    def test_gpu_memory(self):
        self.need_gpu()
        scenes = {
            "gpu": Why("gpu_no_peer_memory", "no peer-memory driver", "modprobe nvidia-peermem"),
            "gpu-managed": Why("gpu_managed", "managed memory", "IBV_ACCESS_ON_DEMAND"),
        }
        self.explain("verbs", scenes)

    def test_ucx_probes_quietly(self):
        program = Path(os.environ.get("PINDOWN_UCX_PREFIX", "/nonexistent")) / "bin/ucx_info"
        if not program.exists():
            self.skipTest("PINDOWN_UCX_PREFIX does not name a prefix with UCX 1.22")
        run = self.trace(program, "-d", env={"UCX_MODULES": "ib"})
        causes = [each["cause"] for report in run.reports for each in report["failures"]]
        self.assertEqual((run.status, set(causes)), (0, {"probe"}), run.err)
        self.assertIn("only tested for dma-buf support (not an error)", run.err)
        self.assertNotRegex(run.err, "cause:|failed registrations")


class GuestKernel(Explaining):
    def test_io_uring_takes_at_most_1_gib(self):
        self.explain("uring", {"too-large": Why("too_large", "at most 1 GiB", "in pieces")})

    def test_a_range_beyond_a_real_dmabuf(self):
        past = Why("too_large", "offset 0x1000, .* dma-buf's 16 KiB", "export the whole range")
        run = self.explain("small-device", {"past-dmabuf": past, "whole-dmabuf": UNKNOWN})
        self.assertEqual(failures_of(run, "past-dmabuf")[0]["call"], "ibv_reg_dmabuf_mr")


if __name__ == "__main__":
    unittest.main()
