# SPDX-License-Identifier: MIT
"""Finds the bytes behind a buffer, an array or a tensor."""

import math
import operator
import re
import sys
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, TypeAlias

from . import _dlpack
from ._core import address_of

# The address, the length, whether it may be written, and what keeps it there.
Memory: TypeAlias = tuple[int, int, bool, object]

_ADDRESSES = 1 << 64
_OBJECTS = "an array of Python objects holds pointers, not their data"


def at(address: Any, length: Any) -> Memory:
    if hasattr(address, "ndim") and address.ndim:
        raise TypeError("a length goes only with an address: slice the array, and name access=")
    address, length = operator.index(address), operator.index(length)
    if not (0 <= address < _ADDRESSES and 0 <= length < _ADDRESSES):
        raise ValueError(f"{length} bytes at {address:#x} are not a range of addresses")
    return address, length, True, None


def locate(buffer: Any) -> Memory:
    """The memory of whatever Cache.get() takes as one argument."""
    if type(buffer) is tuple and len(buffer) == 2:
        return at(*buffer)
    torch = sys.modules.get("torch")
    if torch and isinstance(buffer, getattr(torch, "Tensor", ())):
        return _of_torch(buffer)
    try:
        # While there is a view, a bytearray cannot be resized, nor an mmap closed.
        view = memoryview(buffer)
    except (TypeError, ValueError, BufferError) as error:  # NumPy has dtypes that give no view
        refusal = str(error)
    else:
        if not view.contiguous:
            raise _scattered(view.shape, view.strides)
        if not view.ndim or "O" in view.format:
            _refuse_pointers(buffer, view)
        return address_of(view), view.nbytes, not view.readonly, view
    for name in "__cuda_array_interface__", "__array_interface__":
        if interface := getattr(buffer, name, None):
            return _of_interface(buffer, interface)
    if hasattr(buffer, "__dlpack__"):
        return _of_dlpack(buffer)
    raise TypeError(
        "expected a buffer, an array, a tensor, or an address with a length, "
        f"not {type(buffer).__name__} ({refusal})"
    )


def _refuse_pointers(buffer: object, view: memoryview) -> None:
    if "O" in re.sub(":.*?:", "", view.format):  # without the names of fields
        raise TypeError(_OBJECTS)
    is_ctypes_pointer = re.fullmatch("[<>]?[PzZ]|&.*", view.format)
    if not view.ndim and (isinstance(buffer, Integral) or is_ctypes_pointer):
        raise TypeError(f"a {type(buffer).__name__} is no buffer: give an address and a length")


def locate_all(buffers: Any) -> tuple[Memory, ...]:
    """The memory of each element of a list."""
    if getattr(buffers, "shape", ())[1:] == (2,) and str(buffers.dtype).endswith("int64"):
        raise TypeError("for a table of addresses and lengths, pass map(tuple, table)")
    if getattr(buffers, "ndim", 0) == 1 and str(getattr(buffers, "dtype", "")) != "object":
        raise TypeError("the elements of this array are values, not buffers: pass [array]")
    return tuple(map(locate, buffers))


def _scattered(shape: Iterable[int] | None, strides: Iterable[int] | None) -> ValueError:
    return ValueError(
        f"the buffer is not contiguous (shape {tuple(shape or ())}, strides "
        f"{tuple(strides or ())}): copy it, or get the array that it is a view of"
    )


def _is_dense(axes: Iterable[tuple[int, int]], step: int) -> bool:
    for size, stride in axes:
        if size != 1 and stride != step:
            return False
        step *= size
    return True


def _count_items(shape: Sequence[int], strides: Sequence[int] | None, step: int) -> int:
    """They must be contiguous, in the order of C or of Fortran."""
    count = math.prod(shape)
    if count and strides is not None:
        axes = list(zip(shape, strides, strict=True))
        if not _is_dense(reversed(axes), step) and not _is_dense(axes, step):
            raise _scattered(shape, strides)
    return count


def _of_torch(tensor: Any) -> Memory:
    # PyTorch's own DLPack refuses a parameter, and a tensor that is not on the current GPU.
    if tensor.is_meta or tensor.layout is not sys.modules["torch"].strided:
        raise ValueError("a sparse or meta tensor has no contiguous memory")
    if not tensor.is_contiguous():
        raise _scattered(tensor.shape, tensor.stride())
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError("a conjugated or negated view is not contiguous memory with its values")
    # The tensor may be given another storage, as by Module.to(). PyTorch 1 has only storage().
    storage = getattr(tensor, "untyped_storage", tensor.storage)()
    address, length = tensor.data_ptr(), tensor.numel() * tensor.element_size()
    if address + length > storage.data_ptr() + storage.nbytes():
        raise ValueError(f"the tensor needs {length} contiguous bytes, and its storage has fewer")
    return address, length, True, (tensor, storage)


def _of_interface(array: Any, interface: dict[str, Any]) -> Memory:
    kind, size = interface["typestr"][1], interface["typestr"][2:].partition("[")[0]
    if kind == "O" or getattr(getattr(array, "dtype", None), "hasobject", False):
        raise TypeError(_OBJECTS)
    step = int(size) * (4 if kind == "U" else 1)
    length = step * _count_items(interface["shape"], interface.get("strides"), step)
    data = interface["data"]
    if isinstance(data, tuple):
        # A NumPy scalar's data belongs to the dict.
        return *at(data[0], length)[:2], not data[1], (array, interface)
    address, available, writable, view = locate(data)
    offset = interface.get("offset", 0)
    if not 0 <= offset <= available - length:
        raise ValueError(f"the array needs {length} bytes at {offset}, of only {available}")
    return address + offset, length, writable, (array, view)


def _of_dlpack(source: object) -> Memory:
    tensor = _dlpack.export(source)
    bits = tensor.item_bits * _count_items(tensor.shape, tensor.strides, 1)
    return tensor.address, (bits + 7) // 8, tensor.writable, (source, tensor.capsule)
