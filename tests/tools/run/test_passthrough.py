# SPDX-License-Identifier: MIT
"""The command line, and that a program cannot tell the command from its own parent."""

import os
import pty
import select
import signal
import subprocess
import sys
import unittest

from tracing import PINDOWN, TIMEOUT, Case, Run, installed, subject

# Prints the number of each signal that it gets, until its input ends.
LISTENER = """
import os, signal
for number in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP, signal.SIGRTMIN:
    signal.signal(number, lambda got, _: os.write(1, b"%d\\n" % got))
os.write(1, b"%d\\n" % os.getpid())
import select
while not select.select([0], [], [], 0.05)[0]:
    pass
"""


def pindown(*words, **settings):
    command = [PINDOWN, "run", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, **settings)


class CommandLine(Case):
    def test_help_has_examples_and_limits(self):
        done = pindown("--help")
        self.assertEqual(done.returncode, 0)
        for word in "Examples:", "setuid", "direct verbs", "fio":
            self.assertIn(word, done.stdout)

    def test_a_wrong_command_line_names_the_cause(self):
        for words, cause in (
            ([], "name a program"),
            (["--"], "name a program"),
            (["--what", "true"], "--what"),
            (["--json"], "--json needs a value"),
            (["--error-exitcode", "0", "true"], "--error-exitcode"),
            (["--error-exitcode", "256", "true"], "--error-exitcode"),
            (["--monitor", "manual", "true"], "manual"),
        ):
            with self.subTest(words):
                done = pindown(*words)
                self.assertEqual(done.returncode, 2)
                self.assertIn(cause, done.stderr)

    def test_a_bad_place_for_the_report_is_refused_before_the_program_runs(self):
        for words in ["--json", "/dev/null"], ["--json", "/dev/null/x"], ["--log", "/dev/null/x"]:
            done = pindown(*words, "echo", "ran")
            self.assertEqual((done.returncode, done.stdout), (1, ""))
            self.assertIn(words[1], done.stderr)

    def test_a_report_that_was_lost_is_a_failure(self):
        folder = self.scratch() / "gone"
        done = pindown("--json", folder, "rmdir", folder)
        self.assertEqual(done.returncode, 1)
        self.assertIn("cannot write a report", done.stderr)
        self.assertEqual(pindown("--log", "/dev/full", "true").returncode, 1)

    def test_a_program_that_cannot_be_run(self):
        self.assertEqual(pindown("/no/such/program").returncode, 127)
        self.assertEqual(pindown("/dev/null").returncode, 126)

    def test_the_log_leaves_stderr_to_the_program(self):
        log = self.scratch() / "log"
        done = pindown("--log", log, "sh", "-c", "echo own >&2")
        self.assertEqual(done.stderr, "own\n")
        self.assertIn("0 operations checked", log.read_text())

    def test_a_finding_leaves_the_status_alone_unless_asked(self):
        done = pindown(subject("fake-calls"), subject("libfake-verbs.so"), "plain")
        self.assertEqual(done.returncode, 0)
        self.assertIn("stale registration in fake-calls", done.stderr)

    def test_past_the_limits_the_counts_and_the_status_stay_right(self):
        program = [subject("fake-calls"), subject("libfake-verbs.so"), "flood"]
        done = pindown("--error-exitcode", 7, *program)
        self.assertEqual(done.returncode, 7)
        self.assertEqual(done.stderr.count("stale registration in fake-calls"), 100)
        for text in "65536 of 65536 checked", "only counted", "details are missing":
            self.assertIn(text, done.stderr)

    def test_nothing_checked_is_not_clean(self):
        run = self.trace("true")
        self.assertEqual([report["verdict"] for report in run.reports], ["unchecked"])
        self.assertIn("0 operations checked: this is not a clean report", run.err)
        self.assertIn("1 program followed, 1 with a monitor", run.err)
        self.assertIn("never seen: static and setuid programs", run.err)

    def test_libfabric_says_when_it_had_no_effect(self):
        self.assertIn("no process opened a fabric", self.trace("true", options=["--libfabric"]).err)


class Passthrough(Case):
    def test_arguments_and_streams(self):
        words = ["", "a b", "--json", "-h", "--", "\udcff"]
        script = 'printf "[%s]" "$@"; cat; echo own >&2'
        run = Run(self, ["sh", "-c", script, "sh", *words]).finish(b"in\0put")
        self.assertEqual(run.out, "".join(f"[{word}]" for word in words) + "in\0put")
        self.assertTrue(run.err.startswith("own\n"), run.err)

    def test_options_end_at_the_program(self):
        self.assertEqual(pindown("echo", "--json", "x").stdout, "--json x\n")

    def test_the_exit_status(self):
        for status in 0, 1, 42, 255:
            self.assertEqual(self.trace("sh", "-c", f"exit {status}").status, status)

    def test_death_by_a_signal(self):
        for number in signal.SIGTERM, signal.SIGKILL, signal.SIGSEGV:
            run = self.trace("sh", "-c", f"ulimit -c 0; kill -{int(number)} $$")
            self.assertEqual(run.status, -number)
            self.assertIn("operations checked", run.err)

    def test_a_closed_stream_is_seen_at_once(self):
        run = Run(self, ["sh", "-c", "exec >&-; read -r _; exit 0"])
        self.assertTrue(select.select([run.process.stdout], [], [], TIMEOUT)[0])
        self.assertEqual(run.process.stdout.read(), b"")
        self.assertEqual(run.finish().status, 0)

    def test_closed_standard_streams_stay_closed(self):
        script = 'exec "$0" run sh -c "test -e /dev/fd/0 -o -e /dev/fd/2 || echo closed" <&- 2>&-'
        done = subprocess.run(["sh", "-c", script, PINDOWN], capture_output=True, timeout=TIMEOUT)
        self.assertEqual((done.returncode, done.stdout), (0, b"closed\n"))

    def test_ignored_and_blocked_signals_are_inherited(self):
        def prepare():
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

        # glibc keeps signals 32 and 33 for itself, and takes 33 when a thread starts.
        def masks(text):
            return [int(mask, 16) & ~(3 << 31) for mask in text.split()[1::2]]

        command = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
        plain = subprocess.check_output(command, preexec_fn=prepare, text=True)
        self.assertEqual([bool(mask) for mask in masks(plain)], [True, True])
        self.assertEqual(masks(self.trace(*command, preexec_fn=prepare).out), masks(plain))

    def test_signals_are_passed_on(self):
        run = Run(self, [sys.executable, "-c", LISTENER])
        run.process.stdout.readline()
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP, signal.SIGRTMIN:
            run.process.send_signal(number)
            self.assertEqual(int(run.process.stdout.readline()), number)
        self.assertEqual((run.finish().status, run.out), (0, ""))

    def test_ctrl_c_arrives_once(self):
        pid, terminal = pty.fork()
        if pid == 0:
            os.execv(PINDOWN, [PINDOWN, "run", sys.executable, "-c", LISTENER])
        with open(terminal, "r+b", buffering=0) as screen:
            screen.readline()
            screen.write(b"\x03")
            self.assertTrue(screen.readline().endswith(b"2\r\n"))
            os.kill(pid, signal.SIGTERM)  # passed on after a second SIGINT would have been
            self.assertEqual(screen.readline(), b"15\r\n")
            screen.write(b"\x04")
            self.assertEqual(os.waitpid(pid, 0)[1], 0)

    def test_a_stopped_program_stops_the_command(self):
        command = [PINDOWN, "run", sys.executable, "-c", LISTENER]
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        with subprocess.Popen(command, preexec_fn=os.setpgrp, **pipes) as process:
            process.stdout.readline()
            process.send_signal(signal.SIGTSTP)
            self.assertTrue(os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1]))
            os.kill(process.pid, signal.SIGCONT)
        self.assertEqual(process.returncode, 0)

    def test_sigkill_leaves_no_program_behind(self):
        run = Run(self, ["sh", "-c", "echo started; exec sleep 1000"])
        run.process.stdout.readline()
        run.process.kill()
        self.assertEqual(run.finish().status, -signal.SIGKILL)

    def test_an_existing_preload_is_kept(self):
        script = 'echo "$LD_PRELOAD"; cat /proc/$$/maps'
        run = self.trace("sh", "-c", script, env={"LD_PRELOAD": "libm.so.6"})
        self.assertRegex(run.out, r"^libm.so.6:/.*libpindown-preload.so\n")
        self.assertIn("/libm.so.6", run.out)

    def test_a_program_loads_nothing_but_pindown(self):
        maps = self.trace("cat", "/proc/self/maps", options=["--libfabric"]).out
        self.assertIn("libpindown.so", maps)
        self.assertNotRegex(maps, "libdw|jansson|libfabric|ibverbs|liburing|libgcc")

    def test_a_late_monitor_has_no_thread(self):
        run = self.trace("grep", "Threads", "/proc/self/status", options=["--late-monitor"])
        self.assertEqual(run.out.split(), ["Threads:", "1"])

    def test_a_program_that_needs_to_have_one_thread(self):
        for tool, *words in (
            ["unshare", "--user"],
            ["nsenter", "--mount=/proc/self/ns/mnt"],
            ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"],
        ):
            with self.subTest(tool):
                command = [installed(tool), *words, "id", "-u"]
                plain = subprocess.run(command, capture_output=True, text=True)
                run = self.trace(*command)
                self.assertEqual((run.status, run.out), (plain.returncode, plain.stdout), run.err)

    def test_a_program_runs_without_the_journal(self):
        for value in "", "x", "-1:0", "999999999:1":
            command = [subject("fake-calls"), subject("libfake-verbs.so"), "plain"]
            run = self.trace("env", f"PINDOWN_RUN_JOURNAL={value}", *command)
            self.assertEqual((run.status, run.findings), (0, []), run.err)


if __name__ == "__main__":
    unittest.main()
