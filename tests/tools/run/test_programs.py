# SPDX-License-Identifier: MIT
"""Programs with no RDMA run unchanged with the monitors on; unusual builds are traced or named."""

import os
import re
import subprocess
import sys
import unittest
from pathlib import Path

from tracing import TIMEOUT, Case, installed, subject

CC = os.environ["CC"]
SOURCES = Path(__file__).parent / "subjects"

PYTHON = """
import concurrent.futures as futures, ctypes, hashlib, mmap, subprocess

def digest(seed):
    with mmap.mmap(-1, 1 << 20) as memory:
        memory.write(bytes([seed]) * (1 << 20))
        return hashlib.sha256(memory[:] * 4).hexdigest()

for pool in futures.ProcessPoolExecutor, futures.ThreadPoolExecutor:
    with pool(4) as workers:
        print(list(workers.map(digest, range(16))))
print(ctypes.CDLL("libm.so.6").abs(-3), subprocess.check_output(["echo", "child"]))
"""

JAVA = """
import java.util.stream.IntStream;

class Churn {
    public static void main(String[] arguments) throws Exception {
        System.out.println(IntStream.range(0, 400).parallel().mapToLong(i -> {
            byte[] block = new byte[1 << 20];
            java.util.Arrays.fill(block, (byte) i);
            if (i % 100 == 0)
                System.gc();
            return java.util.Arrays.hashCode(block);
        }).sum());
        System.out.println(new ProcessBuilder("true").start().waitFor());
    }
}
"""

MAIN_THREAD_EXITS = """
#include <pthread.h>
#include <stdio.h>
static void *work(void *first) { pthread_join(*(pthread_t *)first, 0); puts("last"); return 0; }
int main(void)
{
    static pthread_t first, second;
    first = pthread_self();
    pthread_create(&second, 0, work, &first);
    pthread_exit(0);
}
"""

POLLED_RING = """
#include <liburing.h>
#include <pthread.h>
#include <stdio.h>
int main(void)
{
    static struct io_uring ring;
    printf("%d", io_uring_queue_init(4, &ring, IORING_SETUP_SQPOLL));
    pthread_exit(0);
}
"""


class Programs(Case):
    def assert_monitored(self, run, at_least=1):
        self.assertEqual(run.status, 0, run.err)
        followed, monitored = re.search(r"(\d+) programs? followed, (\d+) with", run.err).groups()
        self.assertEqual(followed, monitored, run.err)
        self.assertGreaterEqual(int(followed), at_least)

    def assert_unchanged(self, *command):
        run = self.trace(*command)
        self.assert_monitored(run)
        self.assertTrue(run.out)
        self.assertEqual(run.out, subprocess.check_output(command, text=True, timeout=TIMEOUT))

    def build(self, *words, compiler=CC, source=None):
        program = self.scratch() / "program"
        command = [compiler, "-D_GNU_SOURCE", "-g", "-pthread", "-o", program, *words]
        done = subprocess.run(command, input=source, capture_output=True, text=True)
        if done.returncode:
            self.skipTest(f"the compiler cannot build this: {done.stderr.splitlines()[0]}")
        return program

    def build_planted(self, *flags, compiler=CC):
        files = [SOURCES / name for name in ("planted.c", "port_uring.c", "subject.c")]
        return self.build(*flags, *files, "-luring", compiler=compiler)

    def test_python(self):
        self.assert_unchanged(sys.executable, "-c", PYTHON)

    def test_a_jvm(self):
        source = self.scratch() / "Churn.java"
        source.write_text(JAVA)
        installed("javac")
        self.assert_unchanged(installed("java"), "-Xmx64m", source)

    def test_a_parallel_compile(self):
        names = ["subject", "planted", "port_uring", "uring_calls"]
        objects = [f"{name}.o" for name in names]
        make = [installed("make"), "-j4", f"VPATH={SOURCES}", f"CC={CC}", "CFLAGS=-D_GNU_SOURCE"]
        plain, traced = self.scratch(), self.scratch()
        subprocess.run([*make, *objects], cwd=plain, check=True, capture_output=True)
        self.assert_monitored(self.trace(*make, *objects, cwd=traced), at_least=len(names) + 1)
        for name in objects:
            self.assertEqual((plain / name).read_bytes(), (traced / name).read_bytes())

    def test_a_program_whose_main_thread_exits_first_still_ends(self):
        self.assert_unchanged(self.build("-xc", "-", source=MAIN_THREAD_EXITS))

    def test_a_rings_kernel_thread_does_not_keep_such_a_program_alive(self):
        self.assert_unchanged(self.build("-xc", "-", "-luring", source=POLLED_RING))

    def test_a_static_program_is_named_as_untraced(self):
        run = self.trace(self.build("-static", "-xc", "-", source="int main(void) { return 3; }"))
        self.assertEqual(run.status, 3)
        self.assertIn("the program was not traced: it is static or setuid", run.err)

    def test_lines_are_right_in_other_builds(self):
        for compiler, flags in (
            ("gcc", ["-O2", "-fno-optimize-sibling-calls", "-no-pie", "-fno-plt"]),
            ("gcc", ["-fsanitize=address"]),
            ("clang", ["-O2", "-fno-optimize-sibling-calls"]),
        ):
            with self.subTest([compiler, *flags]):
                program = self.build_planted(*flags, compiler=installed(compiler))
                run = self.trace(program, "advice", env={"ASAN_OPTIONS": "detect_leaks=0"})
                self.assert_caught(run)

    def test_a_stripped_program_gets_addresses_for_addr2line(self):
        stripped = self.scratch() / "stripped"
        subprocess.run([installed("strip"), "-o", stripped, subject("planted-uring")], check=True)
        top = self.trace(stripped, "advice").findings[0]["use"]["stack"][0]
        self.assertEqual((top["module"], top.get("line")), (str(stripped.resolve()), None))
        lookup = [installed("addr2line"), "-fie", subject("planted-uring"), top["address"]]
        self.assertIn("port_read", subprocess.check_output(lookup, text=True))

    def test_a_provider_without_a_cache_is_named(self):
        command = [subject("on-libfabric"), "tcp;ofi_rxm", "127.0.0.1"]
        run = self.trace(*command, options=["--libfabric"])
        self.assertIn("device new", run.out, run.err)
        self.assertIn("no provider's cache used it", run.err)

    def test_a_monitor_that_libfabric_cannot_be_given_is_named(self):
        run = self.trace(
            subject("on-libfabric"),
            "tcp;ofi_rxm",
            "127.0.0.1",
            options=["--libfabric"],
            env={"PINDOWN_MONITOR": "manual"},
        )
        self.assertIn("device new", run.out, run.err)
        self.assertRegex(run.err, "--libfabric failed in on-libfabric .*manual")


if __name__ == "__main__":
    unittest.main()
