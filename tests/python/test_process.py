# SPDX-License-Identifier: MIT
"""Threads, fork, Ctrl-C and exit."""

import mmap
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from engine import SIZE, counts, pages, replace_pages, run_script


def test_threads_that_wait_for_a_pin_leave_it_the_interpreter(engine):
    """A waiter that kept the GIL would give up after a second, and register for itself."""

    def register(*request):
        everyone.wait()
        for _ in range(20):
            time.sleep(0.002)
        return engine.register(*request)

    def use(get):
        if get is not first:
            everyone.wait()
        get().release()

    def first():
        return cache.get(array)

    array, everyone = pages(), threading.Barrier(5, timeout=30)
    gets = [first] + [lambda: cache.get(array), lambda: cache.get_list([array])] * 2
    with engine.cache(register=register) as cache, ThreadPoolExecutor(5) as pool:
        list(pool.map(use, gets))
        assert counts(cache) == (4, 1)


def test_threads_that_evict_each_other(engine):
    lock = threading.Lock()  # the ring has one queue

    def yielding(function):
        def call(*arguments):
            time.sleep(0)
            return function(*arguments)

        return call

    def work(seed):
        chance, array = random.Random(seed), pages(mmap.PAGESIZE)
        for fill in range(250):
            if chance.random() < 0.3:
                array = pages(mmap.PAGESIZE)
            elif chance.random() < 0.3:
                replace_pages(array, 0)
            array[:] = fill
            with cache.get(array) as ref, lock:
                assert engine.sees(ref) == array.tobytes()
            cache.get(chance.choice(common)).release()
            if chance.random() < 0.02:
                cache.trim()

    common, interval = [pages(mmap.PAGESIZE) for _ in range(6)], sys.getswitchinterval()
    callables = {"register": yielding(engine.register), "deregister": yielding(engine.deregister)}
    sys.setswitchinterval(1e-5)
    try:
        with engine.cache(**callables, max_regions=8) as cache, ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
            stats = cache.stats()
    finally:
        sys.setswitchinterval(interval)
    assert min(stats.hits, stats.evictions, stats.invalidations) > 0


def in_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_child_has_an_empty_cache_and_leaves_the_parents_alone(engine, cache):
    def child():
        with pytest.raises(ValueError, match="fork"):
            _ = held.handle
        array[:] = pool[:] = 2
        for memory in array, array, pool:
            with cache.get(memory) as ref:
                assert engine.sees(ref) == b"\2" * SIZE
        assert counts(cache) == (1, 2)
        arena.remove()
        cache.close()
        held.release()
        assert engine.live == {}

    array, pool = pages(), pages()
    with cache.get(array) as held, cache.add_arena(pool) as arena:
        in_child(child)
        array[:] = 3
        assert engine.sees(held) == b"\3" * SIZE
        cache.get(array).release()
        assert cache.stats().hits == 1


def test_a_child_never_finalizes_its_parents_handles():
    out = run_script("""
        import gc, os, pindown
        class Handle:
            def __del__(self):
                print("in the parent" if os.getpid() == parent else "in the child", flush=True)
        parent, buffer = os.getpid(), bytearray(9)
        cache = pindown.Cache(register=lambda *_: Handle(), deregister=id)
        cycle = [cache, cache.get(buffer)]
        cycle.append(cycle)
        del cycle
        gc.disable()
        import warnings; warnings.simplefilter("ignore", DeprecationWarning)
        if os.fork():
            os.wait()
        del cache
        gc.collect()
    """)
    assert out == "in the parent\n"


@pytest.mark.parametrize("keep", [False, True])
def test_a_fork_ends_the_idle_registrations(engine, keep):
    idle, held = pages(mmap.PAGESIZE), pages()
    with engine.cache(keep_at_fork=keep) as cache, cache.get(held):
        cache.get(idle).release()
        in_child(lambda: None)
        kept = [held, idle] if keep else [held]
        assert {at for at, _ in engine.live.values()} == {array.ctypes.data for array in kept}


def test_a_fork_with_an_engine_that_marks_pages_and_has_a_fork_handler():
    """After ibv_fork_init(), libibverbs keeps registered pages out of a child, as this one does."""
    out = run_script("""
        import mmap, os, threading, pindown
        buffer, lock = mmap.mmap(-1, 4096), threading.Lock()
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release)
        def deregister(handle):
            assert not lock.locked()
            buffer.madvise(mmap.MADV_DOFORK)
        cache = pindown.Cache(
            register=lambda *_: buffer.madvise(mmap.MADV_DONTFORK), deregister=deregister)
        cache.get(buffer).release()
        print(len(cache.entries()), end=" ", flush=True)
        import warnings; warnings.simplefilter("ignore", DeprecationWarning)
        if not os.fork():
            os._exit(buffer[0])
        print(os.wait()[1])
    """)
    assert out == "1 0\n"


def test_a_fork_while_other_threads_are_inside_register(engine):
    def register(*request):
        if os.getpid() == parent:
            inside.wait()
            forked.wait(60)
        return engine.register(*request)

    def child():
        for _ in range(2):
            cache.get(array).release()
        assert counts(cache) == (1, 1)
        cache.close()

    parent, array = os.getpid(), pages()
    inside, forked = threading.Barrier(2), threading.Event()
    with engine.cache(register=register) as cache, ThreadPoolExecutor() as pool:
        get = pool.submit(cache.get, array)
        inside.wait()
        try:
            in_child(child)
        finally:
            forked.set()
        get.result().release()


def test_a_fork_ends_the_idle_registrations_though_a_cache_is_opened_meanwhile():
    out = run_script("""
        import os, pindown
        cache, buffer = pindown.Cache(register=max, deregister=id), bytearray(9)
        os.register_at_fork(before=lambda: pindown.Cache(register=max, deregister=id))
        import warnings; warnings.simplefilter("ignore", DeprecationWarning)
        for _ in range(2):
            cache.get(buffer).release()
            before = len(cache.entries())
            if not os.fork():
                os._exit(0)
            os.wait()
            print(before, len(cache.entries()))
    """)
    assert out == "1 0\n1 0\n"


def test_a_close_waits_for_the_deregistrations_of_another_threads_fork(engine):
    def deregister(handle):
        inside.set()
        time.sleep(0.1)
        engine.deregister(handle)

    array, inside = pages(), threading.Event()
    with ThreadPoolExecutor() as pool, engine.cache(deregister=deregister) as cache:
        cache.get(array).release()
        fork = pool.submit(in_child, lambda: os._exit(0))
        assert inside.wait(60)
    fork.result()
    assert cache.closed


def test_ctrl_c_ends_a_register_that_blocks(engine):
    def register(*request):
        threading.Timer(0.01, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
        time.sleep(60)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with engine.cache(register=register) as cache:
        with pytest.raises(KeyboardInterrupt):
            cache.get(pages())
        assert cache.entries() == []
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_between_two_calls_of_deregister_loses_neither():
    """The callable is C, so the signal that it raises is still pending as the next one starts."""
    out = run_script("""
        import ctypes, functools, itertools, mmap, operator, signal, pindown
        signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupt = functools.partial(ctypes.CDLL(None)["raise"], int(signal.SIGINT))
        for order in itertools.permutations([interrupt, lambda: print("deregistered")]):
            handles = list(order)
            cache = pindown.Cache(register=lambda *_: handles.pop(), deregister=operator.call)
            buffers = [mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE) for _ in order]
            cache.get_list(buffers).release()
            try:
                cache.close()
            except KeyboardInterrupt:
                print("interrupted")
    """)
    assert out == "deregistered\ninterrupted\n" * 2


def test_interrupts_at_any_moment_leave_nothing_held():
    out = run_script("""
        import mmap, signal, pindown
        def interrupt(*_):
            raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, interrupt)
        buffers = [mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE) for _ in range(3)]
        with pindown.Cache(register=max, deregister=id, max_regions=2) as cache:
            for step in range(1000):
                try:
                    signal.setitimer(signal.ITIMER_REAL, 1e-6 * (1 + step % 200))
                    while True:
                        for buffer in buffers:
                            with cache.get(buffer), cache.get_list([buffer]):
                                pass
                except KeyboardInterrupt:
                    pass
            print(cache.stats().hits > 0, any(entry.held for entry in cache.entries()))
    """)
    assert out == "True False\n"


@pytest.mark.parametrize(
    "disturbance",
    [
        "",
        "atexit.register(lambda: pindown.Cache(register=max, deregister=id))",
        "error, sys.excepthook = KeyboardInterrupt, lambda *_: None",
    ],
)
def test_exit_deregisters_only_what_is_idle_and_before_the_engine_stops(disturbance):
    out = run_script(f"""
        import atexit, mmap, sys, pindown
        def deregister(length):
            print(length)
            if error:
                raise error
        atexit.register(print, "the engine stops")
        cache = pindown.Cache(register=lambda _, length, __: length, deregister=deregister)
        error = None
        {disturbance}
        idle, busy, pool = (mmap.mmap(-1, n << 16, flags=mmap.MAP_PRIVATE) for n in (1, 2, 3))
        cache.get(idle).release()
        held = cache.get(busy, exact=True)
        cache.add_arena(pool)
    """)
    assert out == "65536\nthe engine stops\n"


@pytest.mark.parametrize("hold", ["get", "add_arena"])
@pytest.mark.parametrize(
    ("kind", "handle"), [("mmap.mmap", "1"), ("mmap.mmap", "Mortal(b'handle')"), ("Pool", "1")]
)
def test_memory_that_a_device_may_use_outlasts_the_interpreter(hold, kind, handle):
    """A handler of libc's prints the buffer, after Python has ended. Other objects end as usual."""
    out = run_script(f"""
        import ctypes, mmap, os, pindown
        class Mortal:
            def __init__(self, name):
                self.name = name
            def __del__(self, write=os.write):
                write(1, self.name + b" finalized, ")
        class Pool(mmap.mmap):
            def method(self):
                "Through its globals, the pool refers to all of this module."
        other, pool = Mortal(b"other"), {kind}(-1, 4096, flags=mmap.MAP_PRIVATE)
        pool.write(b"intact")
        cache = pindown.Cache(register=lambda *_: {handle}, deregister=id)
        held = cache.{hold}(pool)
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc.puts, ctypes.c_void_p(cache.entries()[0].address), None)
    """)
    assert out == "other finalized, intact\n"


def test_a_finalizer_at_exit_does_not_wait_for_a_thread_that_was_stopped():
    out = run_script("""
        import os, threading, time, pindown
        register = eval("lambda *_: 1000", {})  # so that the thread does not keep our globals
        cache = pindown.Cache(register=register, deregister=time.sleep)
        buffer = bytearray(9)
        threading.Thread(target=cache.get(buffer, exact=True).release, daemon=True).start()
        while any(entry.held for entry in cache.entries()):
            time.sleep(0.001)
        class Last:
            def __del__(self, write=os.write):
                try:
                    cache.invalidate(buffer)
                except OSError as error:
                    write(1, error.strerror.encode())
        last = Last()
    """)
    assert out == "the interpreter has stopped a call on the cache"


def test_exit_while_daemon_threads_use_the_cache():
    for _ in range(5):
        run_script("""
            import mmap, threading, time, pindown
            def slowly(*_):
                started.release()
                time.sleep(0.001)
            def work():
                while True:
                    own = mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE)
                    with cache.get(own), cache.get(common):
                        cache.invalidate(common)
            started, common = threading.Semaphore(0), bytearray(9)
            cache = pindown.Cache(register=slowly, deregister=slowly)
            for _ in range(4):
                threading.Thread(target=work, daemon=True).start()
            for _ in range(20):
                started.acquire()
        """)
