# SPDX-License-Identifier: MIT
"""Keys that go to a peer, dma-bufs and a GPU's frees, on a fake libibverbs and a stand-in GPU."""

import unittest

from tracing import Case, subject


class OnFakeVerbs(Case):
    def play(self, program, scene):
        return self.trace(subject(program), subject("libfake-verbs.so"), scene)


class Offers(OnFakeVerbs):
    def test_each_layout_is_found(self):
        layouts = "address-length-key", "address-key-length", "big-endian"
        for scene in *layouts, "key-first-and-no-length", "sendto", "sendmsg":
            with self.subTest(scene):
                run = self.play("fake-offers", scene)
                found = self.assert_caught(run)
                call = scene if scene.startswith("send") else "send"
                self.assertEqual((found["kind"], found["use"]["call"]), ("offered", call))
                self.assertIn(f"rkey {found['key']:#x}\n  offered to a peer by {call}", run.err)
                self.assertEqual(run.reports[0]["verdict"], "stale")

    def test_nothing_else_is(self):
        halves = "good-part", "key-alone", "address-alone"
        for scene in *halves, "new-key", "no-remote-right", "deregistered", "bad-pointers":
            with self.subTest(scene):
                run = self.play("fake-offers", scene)
                self.assertEqual((run.status, run.findings), (0, []), run.err)
                self.assertGreater(run.total("registrations", "count"), 0)


class DmaBuf(OnFakeVerbs):
    def test_it_is_stale_once_its_address_has_other_pages(self):
        for scene in "dmabuf", "extended-dmabuf":
            with self.subTest(scene):
                found = self.assert_caught(self.play("fake-calls", scene))
                self.assertEqual(found["registration"]["call"], "ibv_reg_dmabuf_mr")

    def test_one_that_has_no_address_is_not_called_checked(self):
        run = self.play("fake-calls", "dmabuf-by-offset")
        self.assertEqual(run.total("operations", "unchecked"), 1, run.err)
        self.assertEqual(run.reports[0]["verdict"], "unchecked")


class Gpu(OnFakeVerbs):
    def test_the_free_or_unmap_is_named(self):
        for scene, call in {
            "dmabuf": "cuMemFree",
            "peer-memory": "cuMemFree",
            "async": "cuMemFreeAsync",
            "as-the-runtime": "cuMemFree",
            "unmap-one-of-two": "cuMemUnmap",
        }.items():
            with self.subTest(scene):
                run = self.play("on-gpu", scene)
                self.assertEqual(self.assert_caught(run)["release"]["call"], call)
                self.assertEqual(run.total("operations", "checked"), 2)

    def test_a_neighbours_free_a_failed_unmap_and_an_idle_region_are_no_finding(self):
        run = self.play("on-gpu", "correct")
        self.assert_clean(run, at_least=2)
        self.assertEqual(run.total("registrations", "repeated"), 0)

    def test_a_free_that_no_wrapper_saw_is_not_called_clean(self):
        run = self.play("on-gpu", "reset")
        self.assertEqual((run.reports[0]["verdict"], run.total("gaps", "doubts")), ("unchecked", 1))


if __name__ == "__main__":
    unittest.main()
