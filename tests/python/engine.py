# SPDX-License-Identifier: MIT
"""A transfer engine on pages that io_uring really pins, and other parts that the tests share."""

import ctypes
import mmap
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import pytest

import pindown

BUILD = Path(os.environ["PINDOWN_BUILD"])
SIZE = 1 << 18
SLOTS = 256

_ring = ctypes.CDLL(BUILD / "tests/python/libtest-ring.so")
_ring.ring_open.restype = ctypes.c_void_p
_address = ctypes.c_void_p


class Engine:
    """Its handles are slots. A forked child gets a ring of its own."""

    def __init__(self):
        self.pid = None
        self.open()

    def open(self):
        if self.pid != os.getpid():
            self.ring = _address(_ring.ring_open(SLOTS))
            if not self.ring:
                pytest.skip("io_uring does not work here")
            self.pid, self.free, self.live, self.calls = os.getpid(), list(range(SLOTS)), {}, []

    def close(self):
        _ring.ring_close(self.ring)

    def register(self, address, length, access):
        self.open()
        self.calls.append((address, length, access))
        slot = self.free.pop()
        result = _ring.ring_set(self.ring, slot, _address(address), ctypes.c_size_t(length))
        if result < 0:
            self.free.append(slot)
            raise OSError(-result, os.strerror(-result))
        self.live[slot] = address, length
        return slot

    def deregister(self, slot):
        assert self.pid == os.getpid(), "a child must leave its parent's registrations alone"
        del self.live[slot]
        assert _ring.ring_set(self.ring, slot, None, ctypes.c_size_t(0)) == 1
        self.free.append(slot)

    def read(self, slot, address, length):
        """The bytes that the device sees."""
        with tempfile.TemporaryFile(dir="/dev/shm") as file:
            done = _ring.ring_write(self.ring, slot, _address(address), length, file.fileno())
            assert done == length
            return os.pread(file.fileno(), length, 0)

    def sees(self, ref):
        return self.read(ref.handle, ref.address, ref.length)

    def cache(self, **options):
        return pindown.Cache(**{"register": self.register, "deregister": self.deregister} | options)


def pages(size=SIZE, fill=1):
    """An array on a private mapping of its own, which goes when the array does."""
    array = np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), np.uint8)
    array[:] = fill
    return array


def replace_pages(array, fill):
    array.base.obj.madvise(mmap.MADV_DONTNEED)
    array[:] = fill


def counts(cache):
    stats = cache.stats()
    return stats.hits, stats.misses


def run_script(source, **env):
    """Runs a program in a new interpreter, which must end well and say nothing on stderr."""
    path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, "-X", "dev", "-c", textwrap.dedent(source)],
        env=os.environ | {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"} | env,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, ""), (done.returncode, done.stdout, done.stderr)
    return done.stdout
