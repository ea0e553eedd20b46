# SPDX-License-Identifier: MIT
"""On real verbs, in the Soft-RoCE guest: planted bugs, real ones, and programs that have none."""

import os
import subprocess
import time
import unittest

from tracing import TIMEOUT, Case, Run, installed, subject

DEVICE = os.environ["PINDOWN_TEST_DEVICE"]
ADDRESS = os.environ["PINDOWN_TEST_ADDR"]
UCX = {
    "UCX_TLS": "rc_verbs,ud_verbs",
    "UCX_NET_DEVICES": f"{DEVICE}:1",
    "UCX_MODULES": "ib",
    "UCX_ZCOPY_THRESH": "1024",
    "UCX_RC_VERBS_RX_QUEUE_LEN": "128",
    "UCX_UD_VERBS_RX_QUEUE_LEN": "128",
}
LIBFABRIC = {"FI_PROVIDER": "verbs,ofi_rxm", "FI_MR_CACHE_MONITOR": "memhooks"}


class Planted(Case):
    def test_each_group_is_caught_at_the_right_lines(self):
        self.assert_planted_bugs_caught(subject("planted-verbs"))

    def test_each_call_is_followed(self):
        scenes = {
            "receive": "ibv_post_recv",
            "shared-queue": "ibv_post_srq_recv",
            "chain": "ibv_post_send",
            "iova": "ibv_post_recv",
            "iova2": "ibv_post_recv",
            "by-handle": "ibv_post_recv",
            "set-sge": "ibv_wr_set_sge",
            "set-sge-list": "ibv_wr_set_sge_list",
        }
        for scene, call in scenes.items():
            with self.subTest(scene):
                run = self.trace(subject("verbs-calls"), scene)
                self.assertEqual(self.assert_caught(run)["use"]["call"], call)
                self.assertEqual(run.total("registrations", "count"), 2 if scene == "chain" else 1)

    def test_a_key_is_found_in_each_kind_of_message(self):
        scenes = {
            "offer-by-write": "ibv_post_send",
            "offer-inline": "ibv_post_send",
            "offer-by-sge": "ibv_wr_set_sge",
            "offer-by-data": "ibv_wr_set_inline_data",
            "offer-by-data-list": "ibv_wr_set_inline_data_list",
        }
        for scene, call in scenes.items():
            with self.subTest(scene):
                found = self.assert_caught(self.trace(subject("verbs-calls"), scene))
                self.assertEqual((found["kind"], found["use"]["call"]), ("offered", call))

    def test_the_target_of_a_read_is_no_message(self):
        self.assert_clean(self.trace(subject("verbs-calls"), "read-over-offer"))

    def test_an_inline_send_is_exempt(self):
        run = self.trace(subject("verbs-calls"), "inline")
        self.assertEqual((run.status, run.total("operations", "exempt")), (0, 1), run.err)

    def test_memory_that_a_peer_can_write_is_listed_apart(self):
        run = self.trace(subject("verbs-calls"), "peer-writable")
        self.assertEqual((run.status, len(run.reports[0]["peer_writable"])), (0, 1), run.err)
        self.assert_places(run, run.reports[0]["peer_writable"][0])


class RealBugs(Case):
    def assert_library_caught(self, run, library):
        self.assertIn("device old", run.out, run.err)
        self.assertTrue(run.findings, run.err)
        self.assert_places(run, run.findings[0])
        self.assertIn(library, run.findings[0]["registration"]["stack"][0]["module"])

    def test_ucx_misses_a_release(self):
        run = self.trace(subject("on-ucx"), env={**UCX, "UCX_RNDV_THRESH": "inf"})
        self.assert_library_caught(run, "libuct_ib")

    def test_libfabric_misses_a_release_unless_it_has_pindowns_monitor(self):
        command = [subject("on-libfabric"), "verbs;ofi_rxm", ADDRESS]
        self.assert_library_caught(self.trace(*command, env=LIBFABRIC), "libfabric")
        cured = self.trace(*command, env=LIBFABRIC, options=["--libfabric"])
        self.assert_clean(cured)
        self.assertIn("device new", cured.out)
        self.assertIn("libfabric used pindown's monitor", cured.err)
        self.assertGreater(cured.total("libfabric", "hits"), 0)


class CorrectPrograms(Case):
    def assert_clean(self, run, at_least=1):
        super().assert_clean(run, at_least)
        print(f"[{run.total('operations', 'checked')} checked]", end=" ", flush=True)

    def wait_for_listener(self, server, port):
        deadline = time.monotonic() + TIMEOUT
        while server.process.poll() is None and time.monotonic() < deadline:
            with open("/proc/net/tcp") as four, open("/proc/net/tcp6") as six:
                sockets = [line.split() for line in [*four, *six]]
            if any(words[1].endswith(f":{port:04X}") and words[3] == "0A" for words in sockets):
                return
            ids = subprocess.check_output(["rdma", "resource", "show", "cm_id"], text=True)
            if any("LISTEN" in line and f":{port} " in line for line in ids.splitlines()):
                return
            time.sleep(0.2)
        self.fail(f"the server did not listen: {server.finish().err}")

    def pair(self, port, server, client, env=None):
        """Runs both ends under the command, and returns them, the server first."""
        started = Run(self, server, env=env)
        self.wait_for_listener(started, port)
        visitor = self.trace(*client, env=env)
        self.assertEqual(visitor.status, 0, visitor.out + visitor.err)
        return started.finish(), visitor

    def test_rping(self):
        common = [installed("rping"), "-a", ADDRESS, "-p", 7101, "-C", 10, "-V", "-v"]
        for run in self.pair(7101, [*common, "-s"], [*common, "-c"]):
            self.assert_clean(run, at_least=20)
            self.assertEqual(run.out.count("ping data: rdma-ping"), 10)

    def test_perftest(self):
        common = [installed("ib_send_bw"), "-d", DEVICE, "-p", 7102, "-n", 50, "-s", 8192, "-F"]
        for run in self.pair(7102, common, [*common, ADDRESS]):
            self.assert_clean(run, at_least=50)
            self.assertRegex(run.out, r"\n 8192 +50 ")

    def test_fi_pingpong(self):
        common = [installed("fi_pingpong"), "-p", "verbs", "-e", "msg", "-I", 20, "-S", 8192, "-c"]
        for run in self.pair(7103, [*common, "-B", 7103], [*common, "-P", 7103, ADDRESS]):
            self.assert_clean(run, at_least=40)
            self.assertRegex(run.out, r"\n8k +20 +=20 ")

    def test_ucx_perftest(self):
        server = [installed("ucx_perftest"), "-p", 7104]
        client = [*server, ADDRESS, "-t", "tag_bw", "-s", 65536, "-n", 20, "-w", 2]
        runs = self.pair(7104, server, client, env=UCX)
        for run in runs:
            self.assert_clean(run, at_least=20)
        self.assertRegex(runs[1].out, r"Final: +20 ")

    def test_mpirun(self):
        settings = dict(pml="ucx", pml_ucx_tls="any", pml_ucx_devices="any", btl="self")
        env = {**UCX, **{f"OMPI_MCA_{name}": value for name, value in settings.items()}}
        launcher = [installed("mpirun"), "--allow-run-as-root", "--oversubscribe", "-n", 2]
        run = self.trace(*launcher, subject("on-mpi"), env=env)
        self.assert_clean(run, at_least=16)
        self.assertEqual(run.out.count("device new"), 2)
        self.assertEqual([report["verdict"] for report in run.reports].count("clean"), 2)

    def test_librpma(self):
        program, place = subject("on-rpma"), [ADDRESS, 7105]
        for run in self.pair(7105, [program, "server", *place], [program, "client", *place]):
            self.assert_clean(run)
            self.assertIn("device new", run.out)


if __name__ == "__main__":
    unittest.main()
