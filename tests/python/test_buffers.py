# SPDX-License-Identifier: MIT
"""What get() takes, and what keeps it alive."""

import array as arrays
import ctypes
import errno
import gc
import mmap
import weakref

import numpy as np
import pytest
from engine import SIZE, counts, pages

import pindown
from pindown import Access


class Interface:
    def __init__(self, array):
        self.array, self.__array_interface__ = array, array.__array_interface__


class CudaInterface:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__array_interface__


class DLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


WRAPPERS = [lambda array: array, memoryview, Interface, CudaInterface, DLPack]


def matrix():
    array = pages().view(np.uint32)
    array[:] = np.arange(array.size)
    return array.reshape(256, -1)


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize(
    "view",
    [
        lambda a: a,
        lambda a: a[3:9],
        lambda a: a[5, 7:100],
        lambda a: a.T,
        lambda a: a[4:5:3, None],
        lambda a: a[2, 3, ...],
    ],
)
def test_views_in_each_protocol(engine, cache, wrap, view):
    whole = matrix()
    part = view(whole)
    cache.get(whole).release()
    with cache.get(wrap(part)) as ref:
        assert (ref.address, ref.length) == (part.ctypes.data, part.nbytes)
        assert ref.registered == (whole.ctypes.data, SIZE)
        assert engine.sees(ref) == part.tobytes("A")
    assert counts(cache) == (1, 1)


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize(
    "view", [lambda a: a[::2], lambda a: a[:, 1], lambda a: a[:, :9], lambda a: a[0, ::-1]]
)
def test_a_scattered_view_is_refused(engine, cache, wrap, view):
    with pytest.raises(ValueError, match=r"not contiguous \(shape .*strides"):
        cache.get(wrap(view(matrix())))
    assert engine.calls == []


@pytest.mark.parametrize(
    "buffer",
    [
        b"read only" * 9,
        bytearray(b"abc"),
        arrays.array("d", [1, 2, 3]),
        (ctypes.c_int * 3)(4, 5, 6),
        np.arange(9).astype("datetime64[ns]"),
        np.array(["ab", "cde"]),
        np.array(1 + 2j),
        np.ones(3, [("Odd", "u1")]),
        np.ones(3, [("a", "u1"), ("when", "M8[s]"), ("name", "U3")]),
    ],
    ids=lambda buffer: type(buffer).__name__,
)
def test_other_buffers(engine, cache, buffer):
    with cache.get(buffer) as ref:
        assert engine.sees(ref) == (buffer.tobytes() if hasattr(buffer, "dtype") else bytes(buffer))


def test_an_interface_whose_data_is_a_buffer(engine, cache):
    class Image:
        __array_interface__ = {"shape": (2,), "typestr": "<U1", "data": b"0123456789", "offset": 2}

    with cache.get(Image()) as ref:
        assert engine.sees(ref) == b"23456789"
    Image.__array_interface__["offset"] = 3
    with pytest.raises(ValueError, match="needs 8 bytes at 3, of only 10"):
        cache.get(Image())


def test_an_address_and_a_length(engine, cache):
    array = pages(fill=7)
    address = array.ctypes.data
    for arguments in (address, 5), (np.uint64(address), np.int32(5)), ((address, 5),):
        with cache.get(*arguments) as ref:
            assert engine.sees(ref) == b"\7" * 5
    assert counts(cache) == (2, 1)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ((4096,), TypeError, "an address with a length, not int"),
        ((np.uint64(4096),), TypeError, "uint64 is no buffer"),
        ((ctypes.c_void_p(4096),), TypeError, "c_void_p is no buffer"),
        ((ctypes.pointer(ctypes.c_int()),), TypeError, "is no buffer"),
        ((np.zeros(3, [("a", "O")]),), TypeError, "Python objects"),
        (((ctypes.py_object * 3)(),), TypeError, "Python objects"),
        (("text",), TypeError, "not str"),
        (([1, 2],), TypeError, "not list"),
        ((np.zeros(3), Access.REMOTE_READ), TypeError, "a length goes only with an address"),
        ((np.array([None]),), TypeError, "Python objects"),
        ((Interface(np.array([None])),), TypeError, "Python objects"),
        ((-1, 8), ValueError, "not a range"),
        ((4096, -8), ValueError, "not a range"),
        ((1 << 64, 8), ValueError, "not a range"),
        ((4096.0, 8), TypeError, "integer"),
        ((b"",), pindown.Error, "length"),
        ((0, 8), pindown.Error, "NULL"),
        ((4096, 8), pindown.Error, f"Errno {errno.EFAULT}.*not mapped"),
    ],
)
def test_bad_arguments(engine, cache, arguments, kind, message):
    with pytest.raises(kind, match=message):
        cache.get(*arguments)
    assert engine.calls == []


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_reference_keeps_its_object_alive_and_the_cache_does_not(engine, cache, wrap):
    array = pages(fill=3)
    alive = weakref.ref(array)
    ref = cache.get(wrap(array))
    del array
    gc.collect()
    assert alive() is not None
    assert engine.sees(ref) == b"\3" * SIZE
    assert len(cache.entries()) == 1
    ref.release()
    assert alive() is None


def test_a_read_only_array_with_no_axes_is_a_buffer(cache):
    array = np.array(1.5)
    array.flags.writeable = False
    with cache.get(array) as ref:
        assert (ref.address, ref.length) == (array.ctypes.data, 8)


def test_held_memory_cannot_move(cache):
    growing, mapping = bytearray(100), mmap.mmap(-1, SIZE, flags=mmap.MAP_PRIVATE)
    with cache.get_list([growing, mapping]):
        with pytest.raises(BufferError):
            growing.extend(bytes(SIZE))
        with pytest.raises(BufferError):
            mapping.close()
    growing.extend(bytes(SIZE))
    mapping.close()


def test_a_buffer_that_holds_its_own_reference_is_collected(cache):
    class Buffer(bytearray):
        pass

    buffer = Buffer(100)
    buffer.ref = cache.get(buffer)
    del buffer
    gc.collect()
    assert [entry.held for entry in cache.entries()] == [False]
