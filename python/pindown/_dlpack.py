# SPDX-License-Identifier: MIT
"""Reads the description of a tensor from a DLPack capsule."""

import ctypes
from typing import Any, NamedTuple

# The device types whose data is an address. On the others it is an opaque handle.
_HOSTS = {1, 3, 11}  # CPU, and pinned by CUDA or ROCm
_STREAMED = {2, 10, 13}  # CUDA, ROCm, and CUDA's managed memory
_NO_SYNC = -1
_READ_ONLY, _PADDED = 1, 4


class Tensor(NamedTuple):
    address: int
    shape: list[int]
    strides: list[int] | None  # in items
    item_bits: int
    writable: bool
    capsule: object  # it keeps the memory


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


# These are private prototypes: those of ctypes.pythonapi are shared by the whole process.
_has_name = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _capsule_of(source: Any) -> object:
    device = int(source.__dlpack_device__()[0])
    if device not in _HOSTS | _STREAMED:
        raise ValueError(f"memory of DLPack's device type {device} has no address to register")
    stream = {"stream": _NO_SYNC} if device in _STREAMED else {}
    try:
        return source.__dlpack__(max_version=(1, 0), copy=False, **stream)
    except TypeError:  # from before DLPack 1.0
        return source.__dlpack__(**stream)


def export(source: Any) -> Tensor:
    """The capsule is never consumed, so its own destructor gives the tensor back."""
    capsule = _capsule_of(source)
    if _has_name(capsule, b"dltensor_versioned"):
        versioned = _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
        if versioned.version[0] != 1:
            raise ValueError(f"DLPack's version {versioned.version[0]} is not known")
        tensor, flags = versioned.tensor, versioned.flags
    else:
        tensor, flags = _Tensor.from_address(_pointer(capsule, b"dltensor")), 0
    bits = tensor.bits * tensor.lanes
    return Tensor(
        tensor.data + tensor.byte_offset,
        tensor.shape[: tensor.ndim],
        tensor.strides[: tensor.ndim] if tensor.strides else None,
        (bits + 7) // 8 * 8 if flags & _PADDED else bits,
        not flags & _READ_ONLY,
        capsule,
    )
