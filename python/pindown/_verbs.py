# SPDX-License-Identifier: MIT
"""Reads the structs of libibverbs, whose layout its ABI fixes, and finds them in pyverbs."""

import ctypes
import mmap
import operator
import sys
from typing import Any, NamedTuple


class MemoryRegion(NamedTuple):
    """The handle of a verbs cache. It is valid until its reference is released."""

    lkey: int
    rkey: int
    mr: int
    """The address of the struct ibv_mr."""


class _Mr(ctypes.Structure):
    _fields_ = (
        ("context", ctypes.c_void_p),
        ("pd", ctypes.c_void_p),
        ("addr", ctypes.c_void_p),
        ("length", ctypes.c_size_t),
        ("handle", ctypes.c_uint32),
        ("lkey", ctypes.c_uint32),
        ("rkey", ctypes.c_uint32),
    )


class _Pd(ctypes.Structure):
    _fields_ = (("context", ctypes.c_void_p), ("handle", ctypes.c_uint32))


def region_at(address: int) -> MemoryRegion:
    mr = _Mr.from_address(address)
    return MemoryRegion(mr.lkey, mr.rkey, address)


def address_of_domain(pd: Any) -> int:
    """The address of the struct ibv_pd, given that or a pyverbs PD."""
    pyverbs = sys.modules.get("pyverbs.pd")
    if pyverbs and isinstance(pd, pyverbs.PD):
        return _address_in(pd, pyverbs.PD.__base__)
    if not hasattr(pd, "__index__"):
        raise TypeError(f"pd must be a pyverbs PD or an address, not {type(pd).__name__}")
    if operator.index(pd) < mmap.PAGESIZE:
        raise ValueError(f"{pd} is not the address of a struct ibv_pd")
    return operator.index(pd)


def _address_in(pd: Any, base: type) -> int:
    # pyverbs gives the pointer only to Cython. It is PD's first field, after the table of methods.
    table = 0 if hasattr(base, "__pyx_vtable__") else ctypes.sizeof(ctypes.c_void_p)
    address = ctypes.c_void_p.from_address(id(pd) + base.__basicsize__ + table).value
    if not address:
        raise ValueError("the protection domain is closed")
    if _Pd.from_address(address).handle != pd.handle:
        raise TypeError("this pyverbs has an unknown layout: pass the address of the ibv_pd")
    return address
