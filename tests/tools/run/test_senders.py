# SPDX-License-Identifier: MIT
"""A sender whose library's cache goes stale, on three MPIs and on UCX: found, and then cured."""

import os
import re
import subprocess
import unittest
from pathlib import Path

from tracing import FOUND, SUBJECTS, TIMEOUT, Case, installed

MESSAGES = 40
WRONG = 37  # every message from the first discard on
BUFFERS = 12  # the sender's first, ten more, and the receiver's

# The queues are short, and few plugins are loaded, because a start is slow to emulate.
LIBFABRIC = {
    "FI_PROVIDER": "verbs,ofi_rxm",
    "FI_OFI_RXM_MSG_RX_SIZE": "32",
    "FI_OFI_RXM_MSG_TX_SIZE": "32",
    "IPATH_NO_BACKTRACE": "1",
    "HWLOC_PLUGINS_PATH": "/nonexistent",
}
OPEN_MPI = {
    **LIBFABRIC,
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "cm",
    "OMPI_MCA_mtl": "ofi",
    "OMPI_MCA_btl": "self",
    "OMPI_MCA_mtl_ofi_provider_include": "verbs;ofi_rxm",
    "PMIX_MCA_gds": "hash",
}
UCX = {
    "UCX_TLS": "rc_verbs,ud_verbs",
    "UCX_NET_DEVICES": os.environ["PINDOWN_TEST_DEVICE"] + ":1",
    "UCX_MODULES": "ib",
    "UCX_RNDV_THRESH": "65536",
    "UCX_RC_VERBS_RX_QUEUE_LEN": "128",
    "UCX_UD_VERBS_RX_QUEUE_LEN": "128",
}


def in_prefix(variable, program):
    if not os.environ.get(variable):
        raise unittest.SkipTest(f"{variable} is not set")
    return Path(os.environ[variable]) / "bin" / program


class Sender:
    """Its subclasses name a program, its settings, the library that caches, and the finding."""

    def launcher(self):
        return []

    def command(self, how):
        if not (SUBJECTS / self.program).exists():
            self.skipTest(f"{self.program} was not built: its library is not installed")
        return [*self.launcher(), SUBJECTS / self.program, how]

    def wrong(self, output):
        found = re.search(rf"(\d+) of {MESSAGES} messages wrong", output)
        self.assertTrue(found, output)
        return int(found[1])

    def assert_right_and_cached(self, run):
        self.assert_clean(run, at_least=MESSAGES)
        self.assertEqual(self.wrong(run.out), 0, run.err)
        sites = [site for report in run.reports for site in report["sites"]]
        of_buffers = [
            site["count"]
            for site in sites
            if {"send_messages", "receive_all"} & {frame.get("function") for frame in site["stack"]}
            and 512 << 10 <= site["bytes"] / site["count"] <= 520 << 10
        ]
        self.assertTrue(0 < sum(of_buffers) <= BUFFERS + 1, run.err)
        print(f"[{sum(of_buffers)} registrations of messages]", end=" ", flush=True)

    def test_the_control_delivers_wrong_bytes(self):
        environment = {**os.environ, **self.env}
        out = subprocess.check_output(self.command("discard"), env=environment, timeout=TIMEOUT)
        self.assertEqual(self.wrong(out.decode()), WRONG)

    def test_a_plain_run_reports_each_at_the_right_lines(self):
        run = self.trace(*self.command("discard"), env=self.env)
        self.assertEqual((run.status, self.wrong(run.out)), (FOUND, WRONG), run.err)
        self.assertEqual(run.total("operations", "stale"), WRONG, run.err)
        self.assertEqual([report["verdict"] for report in run.reports].count("stale"), 1)
        for finding in run.findings:
            self.assertEqual(finding["kind"], self.kind)
            self.assert_places(run, finding)
        self.assertRegex(run.err, rf"try --cache=remote: .* of {self.library}, .*\n$")

    def test_the_cache_cures_it(self):
        run = self.trace(*self.command("discard"), env=self.env, options=["--cache=remote"])
        self.assert_right_and_cached(run)
        self.assertGreaterEqual(run.total("cache", "hits"), 2 * MESSAGES - BUFFERS, run.err)
        self.assertNotIn("UCX  WARN  unused", run.out + run.err)

    def test_malloc_and_free_are_clean(self):
        run = self.trace(*self.command("free"), env=self.env)
        self.assert_right_and_cached(run)
        self.assertIn("clean", [report["verdict"] for report in run.reports])


class OnLibfabric(Sender):
    library, kind = "libfabric", "returned"

    def test_pindowns_monitor_cures_it(self):
        run = self.trace(*self.command("discard"), env=self.env, options=["--libfabric"])
        self.assert_right_and_cached(run)
        self.assertEqual(run.err.count("libfabric used pindown's monitor"), 2, run.err)


class OpenMpi4(OnLibfabric, Case):
    program = "mpi-sender-openmpi4"
    env = {**OPEN_MPI, "OMPI_MCA_plm": "isolated", "OMPI_MCA_osc": "pt2pt"}

    def launcher(self):
        return [installed("mpiexec.openmpi"), "--oversubscribe", "-n", "2"]


class OpenMpi5(OnLibfabric, Case):
    program, env = "mpi-sender-openmpi5", OPEN_MPI

    def launcher(self):
        return [in_prefix("PINDOWN_OPENMPI5_PREFIX", "mpiexec"), "--oversubscribe", "-n", "2"]


class Mpich5(OnLibfabric, Case):
    program = "mpi-sender-mpich5"
    env = {**LIBFABRIC, "MPIR_CVAR_CH4_NETMOD": "ofi", "MPIR_CVAR_NOLOCAL": "1"}

    def launcher(self):
        return [in_prefix("PINDOWN_MPICH_PREFIX", "mpiexec"), "-n", "2"]


class SystemUcx(Sender, Case):
    program, env, library, kind = "ucx-sender", UCX, "UCX", "offered"


class NewUcx(Sender, Case):
    program, env, library, kind = "ucx-sender-new", UCX, "UCX", "returned"


if __name__ == "__main__":
    unittest.main()
