# SPDX-License-Identifier: MIT
"""Callables that raise, collect garbage, or call the cache."""

import errno
import gc
import sys
import threading
import traceback

import pytest
from engine import SIZE, counts, pages, replace_pages, run_script

import pindown
from pindown import Access

GETS = [
    lambda cache, array: cache.get(array),
    lambda cache, array: cache.get_list([array]),
    lambda cache, array: cache.add_arena(array),
]


def failing(function, *errors):
    """Raises each of the errors in turn, in place of the call, and then works."""
    errors = list(errors)

    def fail(*arguments):
        if errors:
            raise errors.pop(0)
        return function(*arguments)

    return fail


@pytest.mark.parametrize("get", GETS)
@pytest.mark.parametrize("error", [KeyError("x"), OSError(errno.EPERM, "no"), KeyboardInterrupt()])
def test_an_exception_of_register_reaches_the_caller(engine, get, error):
    array = pages()
    with engine.cache(register=failing(engine.register, error)) as cache:
        with pytest.raises(type(error)) as caught:
            get(cache, array)
        assert caught.value is error
        assert traceback.extract_tb(caught.tb)[-1].name == "fail"
        assert cache.entries() == []
        cache.get(array).release()


@pytest.mark.parametrize("get", GETS)
def test_an_exception_of_deregister_reaches_the_caller_and_nothing_stays_held(engine, get):
    def deregister(handle):
        engine.deregister(handle)
        if len(engine.calls) == 1:
            raise KeyError(handle)

    array = pages()
    with engine.cache(deregister=deregister) as cache:
        cache.get(array).release()
        replace_pages(array, 2)
        with pytest.raises(KeyError):
            get(cache, array)
        assert not any(entry.held or entry.arena for entry in cache.entries())
        with cache.get(array) as ref:
            assert engine.sees(ref) == b"\2" * SIZE


def test_a_hit_that_ends_another_registration_raises_too(engine):
    def deregister(handle):
        engine.deregister(handle)
        raise KeyError(handle)

    kept, lost = pages(), pages()
    cache = engine.cache(deregister=deregister)
    cache.get_list([kept, lost]).release()
    replace_pages(lost, 2)
    with pytest.raises(KeyError):
        cache.get(kept)
    assert [entry.held for entry in cache.entries()] == [False]
    with pytest.raises(KeyError):
        cache.close()
    assert cache.closed


def test_of_several_exceptions_the_first_is_raised_and_the_rest_are_shown(engine, monkeypatch):
    def deregister(handle):
        engine.deregister(handle)
        raise KeyError(len(engine.live))

    shown = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: shown.append(report.exc_value.args))
    arrays = [pages() for _ in range(3)]
    with engine.cache(deregister=deregister) as cache:
        cache.get_list(arrays).release()
        with pytest.raises(KeyError, match="2"):
            cache.trim()
        assert shown == [(1,), (0,)]
        with pytest.raises(KeyError, match="2"):
            cache.get_list(arrays, exact=True).release()
        assert engine.live == {} and shown[2:] == [(1,), (0,)]
        cache.get(arrays[0], exact=True)
        assert shown[4:] == [(0,)]


def test_ctrl_c_comes_before_an_error_in_the_release_of_a_list(engine):
    def deregister(handle):
        engine.deregister(handle)
        raise KeyError if engine.live else KeyboardInterrupt

    with engine.cache(deregister=deregister) as cache, pytest.raises(KeyboardInterrupt) as caught:
        cache.get_list([pages(), pages()], exact=True).release()
    assert type(caught.value.__context__) is KeyError


@pytest.mark.parametrize("full", [MemoryError(), OSError(errno.ENOSPC, "no more regions")])
def test_a_full_engine_makes_the_cache_evict(engine, full):
    def register(*request):
        if len(engine.live) == 2:
            raise full
        return engine.register(*request)

    arrays = [pages() for _ in range(6)]
    with engine.cache(register=register) as cache:
        for array in arrays:
            cache.get(array).release()
        with cache.get_list(arrays[:2]), pytest.raises(type(full)) as caught:
            cache.get(arrays[2])
        assert caught.value is full


@pytest.mark.parametrize("access", [Access.LOCAL_WRITE, Access.REMOTE_WRITE])
def test_an_engine_that_refuses_overlaps(engine, access, caplog):
    def register(address, length, access):
        if any(at < address + length and address < at + size for at, size in engine.live.values()):
            raise FileExistsError
        return engine.register(address, length, access)

    array, other = pages(), pages()
    with engine.cache(register=register, access=access) as cache:
        cache.get(other).release()
        for start in range(0, SIZE - 9000, 5000):
            cache.get(array[start : start + 9000]).release()
        with cache.get(array[:9]) as held:
            with pytest.raises(FileExistsError):
                cache.get(array)
            assert held.stale is False
        cache.get_list([array[: SIZE // 2]]).release()
        cache.add_arena(array)
        hits = cache.stats().hits
        cache.get(other).release()
        assert cache.stats().hits == hits + 1
    assert "register()" not in caplog.text


def test_garbage_collection_inside_the_callables(engine):
    """The garbage has references, of which one deregisters, and another cache."""

    def litter():
        other = engine.cache(**callables)
        cycle = [other, other.get(spare), cache.get(spare), cache.get(spare, exact=True), pages()]
        cycle.append(cycle)

    def collecting(function):
        def call(*arguments):
            assert lock.acquire(blocking=False), "a finalizer has run a callable inside another"
            collected.append(gc.collect() if armed else 0)
            result = function(*arguments)
            lock.release()
            return result

        return call

    array, spare, collected, armed = pages(), pages(), [], False
    lock = threading.Lock()
    callables = {
        "register": collecting(engine.register),
        "deregister": collecting(engine.deregister),
    }
    cache = engine.cache(**callables)
    gc.disable()
    try:
        for step in lambda: cache.get(array).release(), cache.trim:
            litter()
            collected.clear()
            armed = True
            step()
            armed = False
            assert max(collected) > 0
            assert not any(entry.held for entry in cache.entries())
    finally:
        gc.enable()
    cache.close()


def test_a_long_list_that_is_dropped_inside_a_callable_needs_little_stack():
    out = run_script("""
        import threading, pindown
        def work():
            held.extend(cache.get_list([bytearray(9)] * 10_000))
            cache.get(bytearray(1 << 20)).release()
        held = []
        with pindown.Cache(register=lambda *_: held.clear(), deregister=id) as cache:
            threading.stack_size(256 << 10)
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
            print(cache.stats().hits, any(entry.held for entry in cache.entries()))
    """)
    assert out == "9999 False\n"


def test_a_callable_may_use_the_cache_but_not_close_it(engine):
    def register(*request):
        if not nested:
            nested.append(True)
            cache.get(array).release()
            with pytest.raises(pindown.Error, match="under way"):
                cache.close()
            arena.remove()
        return engine.register(*request)

    array, nested = pages(), [True]
    with engine.cache(register=register) as cache, cache.add_arena(pages()) as arena:
        nested.clear()
        cache.get(array).release()
        assert nested and not any(entry.arena for entry in cache.entries())
        hits, misses = counts(cache)
        cache.get(array).release()
        assert counts(cache) == (hits + 1, misses)


def test_a_refusal_that_was_overcome_is_not_blamed_for_a_later_error(engine):
    def register(*request):
        if engine.live:
            raise OSError(errno.ENOSPC, "full")
        return engine.register(*request)

    spare, array = pages(), pages()
    with engine.cache(register=register) as cache:
        cache.get(spare).release()
        with pytest.raises(pindown.Error, match="not mapped"):
            cache.get_list([array, (4096, 8)])


def test_making_way_for_an_overlap_spares_what_is_held(engine):
    def register(address, length, access):
        if address in dict(engine.live.values()):
            raise FileExistsError
        return engine.register(address, length, access)

    array = pages()
    with engine.cache(register=register) as cache, cache.get(array) as held:
        for length in 10, 20:
            cache.get(array[1:length], access=Access.REMOTE_READ).release()
        assert held.stale is False


def test_greenlets_that_switch_inside_register(engine):
    greenlet = pytest.importorskip("greenlet", reason="greenlet is not installed")

    def register(*request):
        main.switch()
        return engine.register(*request)

    main, arrays = greenlet.getcurrent(), [pages() for _ in range(4)]
    with engine.cache(register=register) as cache:
        tasks = [
            greenlet.greenlet(lambda part=part: cache.get_list(part).release())
            for part in (arrays[:2], arrays[2:])
        ]
        for task in tasks * 3:
            task.switch()
        assert all(task.dead for task in tasks) and counts(cache) == (0, 4)
