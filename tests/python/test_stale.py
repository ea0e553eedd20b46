# SPDX-License-Identifier: MIT
"""The device sees today's bytes, where a hand-written cache shows it yesterday's."""

import mmap
import os

import numpy as np
import pytest
from engine import SIZE, counts, pages, replace_pages, run_script

from pindown import Access


class DictCache:
    """The control."""

    def __init__(self, engine):
        self.engine, self.handles = engine, {}

    def sees(self, array):
        key = array.ctypes.data, array.nbytes
        if key not in self.handles:
            self.handles[key] = self.engine.register(*key, Access.LOCAL_WRITE)
        return self.engine.read(self.handles[key], *key)

    def close(self):
        for handle in self.handles.values():
            self.engine.deregister(handle)


def test_a_recycled_address_is_a_miss():
    # With a fixed threshold, malloc() maps and unmaps each array, as it does all large ones.
    out = run_script(
        """
        import numpy as np
        from engine import SIZE, Engine, counts
        from test_stale import DictCache
        engine = Engine()
        control, stale = DictCache(engine), 0
        with engine.cache() as cache:
            for fill in range(20):
                array = np.full(SIZE, fill, np.uint8)
                stale += control.sees(array)[SIZE // 2] != fill
                for _ in range(2):
                    with cache.get(array) as ref:
                        assert engine.sees(ref).count(fill) == SIZE
                del array
            print(stale > 0, counts(cache))
        """,
        MALLOC_MMAP_THRESHOLD_="131072",
        MALLOC_TOP_PAD_="0",
    )
    assert out == "True (20, 20)\n"


@pytest.mark.parametrize("monitor", ["auto", "memhooks"])
def test_discarded_pages_are_a_miss(engine, monitor):
    array, control = pages(), DictCache(engine)
    with engine.cache(monitor=monitor) as cache:
        for fill in range(1, 6):
            replace_pages(array, fill)
            assert control.sees(array) == bytes([1]) * SIZE
            for _ in range(2):
                with cache.get(array) as ref:
                    assert engine.sees(ref) == bytes([fill]) * SIZE
        assert counts(cache) == (5, 5)
    control.close()


def test_the_old_registration_ends_before_the_new_one_begins(engine):
    """Some engines know a registration only by its address."""

    def register(*request):
        assert engine.live == {}
        return engine.register(*request)

    array = pages()
    with engine.cache(register=register) as cache:
        for fill in range(5):
            replace_pages(array, fill)
            cache.get(array).release()
        assert counts(cache) == (0, 5)


def test_a_held_reference_tells_that_it_has_gone_stale(cache):
    array = pages()
    with cache.get(array) as ref:
        assert ref.stale is False
        replace_pages(array, 2)
        assert ref.stale is True


def test_shared_memory_that_another_process_truncates(engine):
    path = f"/dev/shm/pindown-test-{os.getpid()}"
    with open(path, "x+b") as file:
        os.unlink(path)
        file.truncate(SIZE)
        array = np.frombuffer(mmap.mmap(file.fileno(), SIZE), np.uint8)
        control = DictCache(engine)
        with engine.cache() as cache:
            for fill in range(1, 4):
                if not (child := os.fork()):
                    file.truncate(0)
                    file.truncate(SIZE)
                    os._exit(0)
                os.waitpid(child, 0)
                array[:] = fill
                assert control.sees(array) == bytes([1]) * SIZE
                for _ in range(2):
                    with cache.get(array) as ref:
                        assert engine.sees(ref) == bytes([fill]) * SIZE
            assert counts(cache) == (3, 3)
        control.close()
