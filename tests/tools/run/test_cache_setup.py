# SPDX-License-Identifier: MIT
"""What the cache library does in any program: its settings, and the switches that it sets."""

import os
import subprocess
import unittest

from tracing import PINDOWN, Case, installed

LIBRARY = os.environ["CACHE_LIBRARY"]
SWITCHES = {
    "FI_MR_CACHE_MAX_COUNT": "0",
    "FI_EFA_MR_CACHE_ENABLE": "0",
    "OMPI_MCA_mpi_leave_pinned": "0",
    "UCX_RCACHE_ENABLE": "n",
    "UCX_IB_REG_METHODS": "direct",
}


def preloaded(*command, **env):
    env = {"PATH": os.environ["PATH"], "LD_PRELOAD": LIBRARY, **env}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True)


def switches(output):
    pairs = (line.partition("=") for line in output.splitlines())
    return {name: value for name, _, value in pairs if name in SWITCHES}


class Setup(Case):
    def test_only_the_remote_form_switches_other_caches_off(self):
        self.assertEqual(switches(self.trace("env", options=["--cache"]).out), {})
        self.assertEqual(switches(self.trace("env", options=["--cache=remote"]).out), SWITCHES)
        self.assertEqual(switches(preloaded("env").stdout), {})

    def test_a_shell_passes_the_switches_on(self):
        shell = preloaded(installed("bash"), "-c", "LD_PRELOAD= env", PINDOWN_CACHE="remote")
        self.assertEqual(switches(shell.stdout), SWITCHES)

    def test_the_users_own_settings_stay(self):
        own = {"UCX_RCACHE_ENABLE": "y", "FI_MR_CACHE_MAX_COUNT": "9"}
        done = preloaded("env", PINDOWN_CACHE="remote", OMPI_MCA_opal_leave_pinned="1", **own)
        expected = {**SWITCHES, **own}
        del expected["OMPI_MCA_mpi_leave_pinned"]
        self.assertEqual(switches(done.stdout), expected)

    def test_a_wrong_form_is_named(self):
        done = preloaded("env", PINDOWN_CACHE="yes")
        self.assertIn("PINDOWN_CACHE must be local or remote", done.stderr)
        command = [PINDOWN, "run", "--cache=yes", "true"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 2)
        self.assertIn("--cache takes local or remote, not 'yes'", done.stderr)

    def test_a_program_that_registers_nothing_gets_no_thread_and_no_verbs(self):
        done = preloaded("cat", "/proc/self/status", "/proc/self/maps", PINDOWN_CACHE="remote")
        self.assertIn("Threads:\t1\n", done.stdout)
        self.assertIn("libpindown-cache.so", done.stdout)
        self.assertNotIn("verbs", done.stdout)


if __name__ == "__main__":
    unittest.main()
