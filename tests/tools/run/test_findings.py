# SPDX-License-Identifier: MIT
"""What is reported and what is not, on io_uring's pinned pages and on a fake libibverbs."""

import json
import mmap
import shutil
import time
import unittest
from pathlib import Path

from tracing import TIMEOUT, Case, Run, subject

PAGE = mmap.PAGESIZE
BUFFER = 4 * PAGE


def shape(value, path=""):
    """The path and type of each field."""
    if isinstance(value, dict):
        return {field for key in value for field in shape(value[key], f"{path}.{key}")}
    if isinstance(value, list):
        return {field for item in value for field in shape(item, f"{path}[]")}
    return {(path, type(value))}


class Planted(Case):
    def play(self, scene, **settings):
        return self.trace(subject("planted-uring"), scene, **settings)

    def test_each_group_is_caught_at_the_right_lines(self):
        self.assert_planted_bugs_caught(subject("planted-uring"))

    def test_the_heap_is_trimmed_as_it_is_without_the_tracer(self):
        found = self.assert_caught(self.play("heap-top"))
        self.assertIn(found["release"]["call"], ("brk", "munmap"))

    def test_only_released_pages_are_stale(self):
        found = self.assert_caught(self.play("one-page"))
        start = int(found["registration"]["range"]["addr"], 16)
        self.assertEqual(found["registration"]["range"]["len"], BUFFER)
        self.assertEqual(found["release"]["range"], {"addr": hex(start + 2 * PAGE), "len": PAGE})
        self.assertEqual(found["use"]["range"], {"addr": hex(start + 3 * PAGE - 8), "len": 8})

    def test_inline_assembly_is_caught_without_a_stack(self):
        run = self.play("assembly")
        if "raw system calls are not seen" in run.err:
            self.skipTest("userfaultfd does not work here")
        self.assertEqual(self.assert_caught(run)["release"]["seen_by"], "userfaultfd")
        self.assertIn("no stack: userfaultfd reported the release", run.err)

    def test_the_text_has_the_call_and_the_three_lines(self):
        run = self.play("advice")
        self.assertIn("released by madvise", run.err)
        self.assertRegex(run.err, "1 of 2 checked operations used a stale registration")
        self.assertNotIn("\033", run.err)
        self.assertNotIn("libpindown", run.err)
        for role, file, line in run.places():
            if role != "release" or "libc hooks" in run.err:
                self.assertIn(f"/{file}:{line}\n", run.err)

    def test_each_monitor_catches_it(self):
        for options in [["--monitor", name] for name in ("strict", "userfaultfd", "memhooks")]:
            with self.subTest(options):
                run = self.play("mappings", options=options)
                if "no monitor started" in run.err:
                    self.assertIn("not a clean report", run.err)
                    self.skipTest("this monitor does not work here")
                self.assert_caught(run)

    def test_a_late_monitor_catches_it(self):
        self.assert_caught(self.play("mappings", options=["--late-monitor"]))

    def test_the_programs_own_choice_of_no_monitor_does_not_blind_the_run(self):
        self.assert_caught(self.play("mappings", env={"PINDOWN_MONITOR": "disabled"}))

    def test_correct_programs_have_no_finding(self):
        for scene in "idle-release", "failed-release", "resized-in-place", "same-file-again":
            with self.subTest(scene):
                run = self.play(scene)
                self.assertIn("device new", run.out)
                self.assert_clean(run, at_least=2)
                self.assertEqual(run.reports[0]["verdict"], "clean")

    def test_threads_that_get_each_others_addresses_have_no_finding(self):
        run = self.play("shared-addresses")
        self.assert_clean(run, at_least=800)
        self.assertEqual(run.total("registrations", "repeated"), 0)

    def test_a_forked_child_has_a_file_of_its_own(self):
        run = self.play("in-child")
        self.assert_caught(run)
        self.assertEqual(sorted(report["verdict"] for report in run.reports), ["clean", "stale"])

    def test_children_are_followed_through_exec(self):
        script = '"$0" advice; "$0" idle-release; exit 0'
        run = self.trace("sh", "-c", script, subject("planted-uring"))
        self.assert_caught(run)
        verdicts = sorted(report["verdict"] for report in run.reports)
        self.assertEqual(verdicts, ["clean", "stale", "unchecked"])

    def test_a_program_that_closes_every_descriptor_is_still_followed(self):
        self.assert_caught(self.play("closed-descriptors"))

    def test_a_program_that_changes_its_ids_is_followed_before_and_after_it_registers(self):
        run = self.play("changed-ids")
        self.assert_caught(run)
        self.assertIn("1 program followed, 1 with a monitor", run.err)

    def test_a_finding_outlives_sigkill(self):
        self.assert_caught(self.play("then-killed"))

    def test_a_finding_is_told_while_the_program_runs_and_repeats_are_counted(self):
        run = Run(self, [subject("planted-uring"), "then-waits"])
        first = run.process.stderr.readline().decode()
        if "io_uring" in first:
            self.skipTest(first)
        self.assertIn("stale registration in planted-uring", first)
        deadline = time.monotonic() + TIMEOUT
        while not any(path.stat().st_size for path in run.folder.glob("*.json")):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)
        self.assertIsNone(run.process.poll())
        run.finish()
        self.assertEqual([found["count"] for found in run.findings], [1, 9])

    def test_a_child_that_outlives_the_run_says_so(self):
        script = 'exec 3<&0; (read -r _ <&3; exec "$0" advice) & exit 0'
        run = Run(self, ["sh", "-c", script, subject("planted-uring")])
        self.assertEqual(run.process.wait(TIMEOUT), 0)
        run.finish(b"\n")
        self.assertIn("1 program still running", run.err)
        if "device old" not in run.out:
            self.skipTest("io_uring does not work here")

    def test_an_odd_file_name_stays_text(self):
        program = Path(shutil.copy(subject("planted-uring"), self.scratch() / 'a"\033[2J\udcff%s'))
        run = self.trace(program, "advice")
        self.assert_caught(run)
        self.assertIn('a"\\x1b[2J\\xff%s', run.err)
        self.assertNotIn("\033", run.err + json.dumps(run.reports, ensure_ascii=False))


class Uring(Case):
    def test_each_call_is_followed(self):
        write = "IORING_OP_WRITE_FIXED"
        scenes = {
            "tags": write,
            "raw-register": write,
            "raw-update": write,
            "read-fixed": "IORING_OP_READ_FIXED",
            "with-timeout": write,
            "get-events": write,
            "wide-entries": write,
            "send-zero-copy": "IORING_OP_SEND_ZC",
            "vector": "IORING_OP_WRITEV_FIXED",
        }
        for scene, call in scenes.items():
            with self.subTest(scene):
                run = self.trace(subject("uring-calls"), scene)
                if "has no IORING_OP" in run.err:
                    self.skipTest("the kernel is too old for this operation")
                found = self.assert_caught(run)
                self.assertEqual((found["use"]["call"], found["key"]), (call, 1))

    def test_bad_input_gets_the_kernels_error_and_is_not_called_checked(self):
        run = self.trace(subject("uring-calls"), "bad-input")
        self.assertEqual(run.status, 0, run.err)
        self.assertEqual(
            run.reports[0]["operations"], {"checked": 0, "stale": 0, "exempt": 0, "unchecked": 3}
        )
        self.assertEqual(run.total("registrations", "failed"), 2)
        self.assertIn("not a clean report", run.err)

    def test_costs(self):
        run = self.trace(subject("uring-calls"), "costs")
        self.assert_clean(run)
        report = run.reports[0]
        costs = report["registrations"]
        self.assertTrue(0 < costs.pop("repeated_ns") < costs.pop("ns"))
        self.assertGreater(costs.pop("deregister_ns"), 0)
        expected = dict(count=14, failed=0, bytes=14 * BUFFER, repeated=9, deregistered=12)
        expected.update(peak_pinned_bytes=2 * BUFFER, left=2, left_bytes=2 * BUFFER)
        self.assertEqual(costs, expected)
        sites = [(site["count"], site["repeated"], site["left"]) for site in report["sites"]]
        self.assertEqual(sites, [(12, 9, 0), (2, 0, 2)])
        self.assert_places(run, {"registration": report["sites"][1]})
        _, file, line = run.places()[0]
        self.assertRegex(run.err, rf"never deregistered +2 .*\n +2 .* at costs {file}:{line}\n")
        self.assertRegex(run.err, r"top call sites\n(.*\n)+.* 12 .* 9  costs uring_calls.c:")


class FakeVerbs(Case):
    def play(self, scene):
        return self.trace(subject("fake-calls"), subject("libfake-verbs.so"), scene)

    def test_each_call_is_followed_through_dlsym(self):
        scenes = ["plain", "zero-based", "extended", "extended-iova", "providers-buffer"]
        for scene in [*scenes, "rereg-translation", "rereg-access", "failures", "huge"]:
            with self.subTest(scene):
                found = self.assert_caught(self.play(scene))
                self.assertEqual(found["use"]["call"], "ibv_post_recv")

    def test_the_json_keeps_every_field_of_format_1(self):
        sample = json.loads(Path(__file__).with_name("format-1.json").read_bytes())
        run = self.play("plain")
        if "libc hooks" not in run.err:
            self.skipTest("without the hooks, a release has fewer fields")
        self.assertEqual(shape(sample) - shape(run.reports[0]), set())
        for key in "format", "verdict", "operations", "gaps":
            self.assertEqual(run.reports[0][key], sample[key])

    def test_an_entry_point_that_calls_another_counts_once(self):
        self.assertEqual(self.play("plain").total("registrations", "count"), 1)

    def test_on_demand_regions_are_exempt(self):
        run = self.play("exempt")
        self.assertEqual((run.status, run.total("operations", "exempt")), (0, 2), run.err)
        self.assertEqual(run.total("registrations", "peak_pinned_bytes"), 0)

    def test_memory_that_a_peer_can_write_is_listed_apart(self):
        run = self.play("peer-writable")
        self.assertEqual((run.status, run.findings), (0, []))
        listed = [(entry["count"], entry["left"]) for entry in run.reports[0]["peer_writable"]]
        self.assertEqual(listed, [(3, 1)])
        self.assertIn("3 registrations, 1 never deregistered", run.err)

    def test_closing_a_device_ends_its_regions(self):
        run = self.play("closed-device")
        self.assertEqual((run.findings, run.total("registrations", "left")), ([], 1))

    def test_old_ranges_are_forgotten(self):
        run = self.play("many")
        self.assertEqual(run.total("registrations", "count"), 20002)
        self.assertEqual(run.total("registrations", "repeated"), 1)

    def test_the_loader_answers_as_usual(self):
        run = self.play("lookups")
        self.assertEqual(run.status, 0, run.err)


if __name__ == "__main__":
    unittest.main()
