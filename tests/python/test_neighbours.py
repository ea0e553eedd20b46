# SPDX-License-Identifier: MIT
"""Beside another user of libpindown, which has a libpindown of its own installed elsewhere."""

import shutil

import pytest
from engine import BUILD, run_script

RELEASE = BUILD / "tests/system/released/1.0"

# Both cache the same mapping, and a block of the heap.
BOTH = """
    import ctypes, os
    def load():
        global neighbour
        neighbour = ctypes.CDLL(os.environ["NEIGHBOUR"])
        assert neighbour.neighbour_open() == 0
    if os.environ["FIRST"] == "neighbour":
        load()
    import numpy as np, pindown
    from engine import Engine, counts, pages, replace_pages
    engine = Engine()
    cache = engine.cache()
    if os.environ["FIRST"] == "python":
        load()
    array, small = pages(), np.ones(5000, np.uint8)
    def theirs(buffer):
        return neighbour.neighbour_hits(ctypes.c_void_p(buffer.ctypes.data), buffer.nbytes)
    def ours(buffer):
        hits = cache.stats().hits
        with cache.get(buffer) as ref:
            assert engine.sees(ref) == buffer.tobytes()
        return cache.stats().hits - hits
    assert [use(small) for use in (theirs, ours, theirs, ours)] == [0, 0, 1, 1]
    for fill, order in enumerate([(theirs, ours), (ours, theirs)]):
        replace_pages(array, fill)
        assert [use(array) for use in order * 2] == [0, 0, 1, 1]
    with open("/proc/self/maps") as maps:
        print(*{os.path.dirname(line.split()[-1]) for line in maps if "libpindown.so" in line})
    try:
        cache.add_arena(array)
    except pindown.Error as error:
        print(error)
    import warnings; warnings.simplefilter("ignore", DeprecationWarning)
    if not os.fork():
        os._exit(0)
    os.wait()
"""


def beside(libraries, folder, first):
    """The neighbour finds its libpindown in its own folder."""
    shutil.copy(libraries / "libpindown.so.1", folder)
    neighbour = shutil.copy(BUILD / "tests/python/libtest-python-neighbour.so", folder)
    return run_script(BOTH, NEIGHBOUR=neighbour, FIRST=first).splitlines()


@pytest.mark.parametrize("first", ["neighbour", "python"])
def test_both_use_the_library_that_came_first_and_both_cache(tmp_path, first):
    (loaded,) = beside(BUILD / "lib", tmp_path, first)
    assert (loaded == str(tmp_path)) == (first == "neighbour")
    assert " " not in loaded


@pytest.mark.skipif(not (RELEASE / "complete").exists(), reason="released-build has not built 1.0")
def test_beside_release_1_0(tmp_path):
    loaded, refusal = beside(RELEASE / "build/lib", tmp_path, "neighbour")
    assert loaded == str(tmp_path)
    assert "pindown_arena_add() is not available, with libpindown 1.0.0" in refusal


@pytest.mark.parametrize("first", ["neighbour", "python"])
def test_beside_a_static_copy_both_cache_if_one_has_only_hooks(first):
    neighbour = str(BUILD / "tests/python/libtest-python-neighbour-static.so")
    script = BOTH.replace("engine.cache()", 'engine.cache(monitor="memhooks")')
    run_script(script, NEIGHBOUR=neighbour, FIRST=first)
