# SPDX-License-Identifier: MIT
"""Rights, limits, lists, arenas, reports, and a cache's end."""

import ctypes.util
import errno
import gc
import inspect
import logging
import mmap
import pickle
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest
from engine import SIZE, counts, pages, replace_pages, run_script

import pindown
from pindown import Access


def test_a_hit_gives_the_same_handle_and_takes_the_fast_path():
    array, handle = pages(), object()
    with pindown.Cache(register=lambda *_: handle, deregister=id) as cache:
        for _ in range(100):
            with cache.get(array) as ref:
                assert ref.handle is handle
        stats = cache.stats()
        assert (stats.hits, stats.misses, stats.pins, stats.bytes_pinned) == (99, 1, 1, SIZE)
        assert stats.fast_hits > 90
        assert stats.uncached == {}


def test_a_second_release_does_nothing(cache):
    array = pages()
    first, second = cache.get(array), cache.get(array)
    with first:
        first.release()
    first.release()
    assert first.released and not second.released
    assert [entry.held for entry in cache.entries()] == [True]
    with pytest.raises(ValueError, match="released"):
        _ = first.handle
    del second
    assert [entry.held for entry in cache.entries()] == [False]


def test_rights(engine, cache):
    array = pages()
    start = array.ctypes.data
    cache.get(array[10:20]).release()
    cache.get(array[10:20], access=Access.REMOTE_WRITE).release()
    cache.get(array[10:20], access=Access.REMOTE_WRITE).release()
    assert engine.calls == [
        (start, mmap.PAGESIZE, Access.LOCAL_WRITE),
        (start + 10, 10, Access.REMOTE_WRITE | Access.LOCAL_WRITE),
    ]
    assert type(engine.calls[0][2]) is Access
    with pytest.raises(ValueError, match="0x10 is not a combination"):
        cache.get(array, access=16)


def test_a_read_only_buffer_gets_no_right_to_write(engine):
    array = pages()
    array.flags.writeable = False
    with engine.cache(access=Access.REMOTE_READ | Access.REMOTE_WRITE) as cache:
        cache.get(array).release()
        assert [access for _, _, access in engine.calls] == [Access.REMOTE_READ]
        with pytest.raises(ValueError, match="read-only buffer cannot have REMOTE_WRITE"):
            cache.get(array, access=Access.REMOTE_WRITE)


def test_an_exact_registration_ends_at_its_release(engine, cache):
    array = pages()
    with cache.get(array[1:3], exact=True):
        assert list(engine.live.values()) == [(array.ctypes.data + 1, 2)]
    assert engine.live == {}
    assert cache.stats().uncached == {"exact": 1}


def test_limits(engine):
    one, two = pages(), pages()
    with engine.cache(max_regions=1) as cache:
        with cache.get(one), pytest.raises(pindown.Error, match="limit of 1 regions") as caught:
            cache.get(two)
        assert pickle.loads(pickle.dumps(caught.value)).errno == errno.ENOSPC
        cache.get(two).release()
        assert cache.stats().evictions == 1
    with engine.cache(max_bytes=SIZE // 2) as cache, pytest.raises(pindown.Error) as caught:
        cache.get(one)
    assert caught.value.errno == errno.EMSGSIZE


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"register": None}, TypeError, "register and deregister, or pd"),
        ({"deregister": 3}, TypeError, "register and deregister, or pd"),
        ({"pd": 8}, TypeError, "register and deregister, or pd"),
        ({"register": None, "deregister": None, "pd": "rxe0"}, TypeError, "pyverbs PD"),
        ({"register": None, "deregister": None, "pd": 3}, ValueError, "3 is not the address"),
        ({"monitor": "best"}, ValueError, "no monitor named 'best'"),
        ({"shared": True}, ValueError, "shared must be one of"),
        ({"max_bytes": -1}, ValueError, "max_bytes must be above 0"),
        ({"max_regions": 0}, ValueError, "max_regions must be above 0"),
    ],
)
def test_bad_options(engine, options, kind, message):
    with pytest.raises(kind, match=message):
        engine.cache(**options)


def test_a_bad_variable_is_named(engine, monkeypatch):
    monkeypatch.setenv("PINDOWN_MAX_BYTES", "lots")
    with pytest.raises(pindown.Error, match="PINDOWN_MAX_BYTES"):
        engine.cache()


def test_a_list(engine):
    one, two = pages(fill=1), pages(fill=2)
    with engine.cache(max_length=SIZE // 2) as cache:
        buffers = [one[:9], bytearray(), two, (one.ctypes.data, 4)]
        with cache.get_list(buffers) as refs:
            assert [ref.length for ref in refs] == [9, SIZE // 2, SIZE // 2, 4]
            alive = weakref.ref(two)
            del two, buffers
            assert alive() is not None
            assert b"".join(map(engine.sees, refs)) == b"\1" * 9 + b"\2" * SIZE + b"\1" * 4
        assert alive() is None
        assert counts(cache) == (1, 3)
        assert cache.get_list([]) == []


def test_each_buffer_of_a_list_has_its_own_default_rights(engine, cache):
    header, payload = pages(), pages()
    header.flags.writeable = False
    cache.get_list([header, payload]).release()
    assert [access for _, _, access in engine.calls] == [Access.READ, Access.LOCAL_WRITE]
    with pytest.raises(ValueError, match="read-only") as caught:
        cache.get_list([payload, header], access=Access.LOCAL_WRITE)
    assert caught.traceback and not any(entry.held for entry in cache.entries())


def test_a_table_of_addresses_is_not_taken_for_buffers(engine, cache):
    array = pages(fill=4)
    table = np.array([[array.ctypes.data, 3]], np.uint64)
    with pytest.raises(TypeError, match="table of addresses"):
        cache.get_list(table)
    with cache.get_list(map(tuple, table)) as (ref,):
        assert engine.sees(ref) == b"\4" * 3


def test_the_elements_of_an_array_are_not_taken_for_buffers(cache):
    """Each would be a copy."""
    with pytest.raises(TypeError, match=r"pass \[array\]"):
        cache.get_list(np.zeros(3))
    rows, boxed = np.zeros((3, 5)), np.empty(1, object)
    boxed[0] = rows
    with cache.get_list(rows) as refs, cache.get_list(boxed) as (whole,):
        assert [ref.address - whole.address for ref in refs] == [0, 40, 80]


def test_a_list_is_all_or_nothing(cache):
    array = pages()
    with pytest.raises(pindown.Error, match="element 1"):
        cache.get_list([array, (4096, 8)])
    assert [entry.held for entry in cache.entries()] == [False]


def test_an_arena(engine, cache):
    pool = pages()
    alive = weakref.ref(pool)
    with cache.add_arena(pool, access=Access.REMOTE_READ | Access.REMOTE_WRITE) as arena:
        for fill in 2, 3:
            for start in range(0, SIZE, SIZE // 8):
                with cache.get(pool[start:][:100], access=Access.REMOTE_READ) as ref:
                    assert engine.sees(ref) == pool[:100].tobytes()
            assert len(engine.calls) == fill - 1
            replace_pages(pool, fill)
        with pytest.raises(pindown.Error, match="overlap the arena"):
            cache.add_arena(pool[1:])
        del pool
        gc.collect()
        assert alive() is not None
    arena.remove()
    assert engine.live == {} and alive() is None


def test_an_arena_outlasts_its_object_and_ends_with_the_cache(engine, cache):
    cache.add_arena(pages())
    kept = cache.add_arena(pages())
    cache.trim()
    assert [entry.arena for entry in cache.entries()] == [True, True]
    cache.close()
    assert engine.live == {}
    kept.remove()


def test_invalidate_and_trim(engine, cache):
    one, two = pages(), pages()
    cache.get_list([one, two]).release()
    cache.invalidate(one[5:6])
    assert cache.entries() == [
        pindown.Entry(
            address=two.ctypes.data,
            length=SIZE,
            access=Access.LOCAL_WRITE,
            cached=True,
            held=False,
            stale=False,
            arena=False,
        )
    ]
    cache.trim()
    assert engine.live == {}


def test_the_cache_says_why_it_does_not_cache(engine, cache, caplog):
    shared = np.frombuffer(mmap.mmap(-1, SIZE), np.uint8)
    cache.get(shared, access=Access.REMOTE_READ).release()
    assert cache.stats().uncached == {"shared": 1}
    ((name, level, message),) = [r for r in caplog.record_tuples if "shared" in r[2]]
    assert (name, level) == ("pindown", logging.WARNING)
    assert "PINDOWN_SHARED=check" in message and "PINDOWN_SHARED" in cache.describe().why
    for _ in range(2):
        cache.get(shared, access=Access.REMOTE_READ, trusted=True).release()
    assert counts(cache) == (1, 2)


def test_the_description(engine):
    with engine.cache(monitor="memhooks") as cache:
        description = cache.describe()
    assert (description.monitor, description.uses) == ("memhooks", ("hooks",))


def test_nothing_is_printed_unasked():
    run_script("""
        import mmap, pindown
        cache = pindown.Cache(register=lambda *_: 1, deregister=id)
        cache.get(mmap.mmap(-1, 4096), access=pindown.Access.REMOTE_READ)
        assert cache.stats().uncached
    """)


def test_close_waits_for_the_last_release(engine, cache):
    array = pages()
    with cache.get(array), pytest.raises(pindown.Error, match="1 reference is still") as caught:
        cache.close()
    assert caught.value.errno == errno.EBUSY and not cache.closed
    cache.close()
    cache.close()
    assert cache.closed and engine.live == {}
    for call in lambda: cache.get(array), cache.stats, cache.trim, cache.entries, cache.describe:
        with pytest.raises(ValueError, match="closed"):
            call()


def test_a_held_reference_does_not_hide_an_exception(engine):
    with pytest.raises(KeyError), engine.cache() as cache:
        ref = cache.get(pages())
        raise KeyError
    assert engine.sees(ref) == b"\1" * SIZE


def test_a_reference_outlives_the_last_name_of_its_cache(engine):
    ref = engine.cache().get(pages())
    assert engine.sees(ref) == b"\1" * SIZE
    ref.release()
    assert engine.live == {}


def test_a_cycle_through_the_engine_and_a_handle_is_collected(engine):
    class Owner:
        def __init__(self):
            self.cache = pindown.Cache(register=self.register, deregister=self.deregister)
            self.array = pages()
            self.cache.get(self.array).release()
            self.held = self.cache.get(pages())

        def register(self, *request):
            return self, engine.register(*request)

        def deregister(self, handle):
            engine.deregister(handle[1])

    alive = weakref.ref(Owner())
    assert len(engine.live) == 2
    gc.collect()
    assert alive() is None and engine.live == {}


def test_every_public_name_has_a_docstring():
    for name in pindown.__all__:
        kind = getattr(pindown, name)
        if inspect.isclass(kind):
            parts = [part for key, part in vars(kind).items() if not key.startswith("_")]
            assert all(part.__doc__ for part in [kind, *filter(callable, parts)]), name


def test_a_package_that_was_built_without_cuda_says_what_it_lacked(tmp_path):
    if ctypes.util.find_library("pindown-cuda"):
        pytest.skip("the loader would find this machine's libpindown-cuda")
    parts = shutil.ignore_patterns("libpindown-*")
    shutil.copytree(Path(pindown.__file__).parent, tmp_path / "pindown", ignore=parts)
    script = "import pindown; print(pindown.Cache(register=max, deregister=id).describe().no_cuda)"
    assert "only if cuda.h was found" in run_script(script, PYTHONPATH=str(tmp_path))
