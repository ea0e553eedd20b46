# SPDX-License-Identifier: MIT
"""The cache, its arenas and its lists of references."""

import errno
import mmap
import operator
from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby
from typing import Any, Literal, Self, TypeVar

from . import _core, _process, _verbs
from ._core import Error, Reference
from ._memory import Memory, at, locate, locate_all
from ._values import Access, Description, Entry, Stats

_EXACT, _TRUSTED = 1, 4  # PINDOWN_REQUEST_EXACT and _SHARED
_WRITES = int(Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_ATOMIC)
_SHARED = ("auto", "check", "trust", "never")
_USES = {1: "hooks", 2: "events", 4: "probe"}

_Result = TypeVar("_Result")


class References(list[Reference]):
    """The references of Cache.get_list(), in order. It is a context manager."""

    def release(self) -> None:
        """Release all of them, even if deregister() raises for one."""
        _core.release_all(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


class Arena:
    """A pool from Cache.add_arena(). It is a context manager, and lasts until it is removed."""

    def __init__(self, cache: _core.Cache, key: object) -> None:
        self._cache, self._key = cache, key

    def remove(self) -> None:
        """Deregister the pool, or if it is held, at the last release. Again, it does nothing."""
        self._cache.remove_arena(self._key)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def _limit(name: str, value: int | None) -> int:
    if value is not None and not 0 < operator.index(value) < 1 << 64:
        raise ValueError(f"{name} must be above 0 and below 2**64, or None; not {value}")
    return operator.index(value or 0)


def _pages(address: int, length: int) -> tuple[int, int]:
    return address // mmap.PAGESIZE, (address + length - 1) // mmap.PAGESIZE


def _overlaps(pages: tuple[int, int], others: list[tuple[int, int]]) -> bool:
    return any(first <= pages[1] and pages[0] <= last for first, last in others)


def _check_access(access: int) -> int:
    if not 0 <= (bits := operator.index(access)) < 16:
        raise ValueError(f"{bits:#x} is not a combination of the rights in pindown.Access")
    return int(bits)


class Cache:
    """A cache of registrations, for one engine or one verbs protection domain.

    Give either both callables, or pd. Any thread may use the cache. It is a context manager.

    Args:
        register: register(address, length, access) registers memory, and returns any handle. If it
            raises MemoryError, or OSError with ENOMEM, ENOSPC or EAGAIN, idle registrations are
            evicted and it is tried again. After FileExistsError those that overlap are.
        deregister: deregister(handle) is called once for each handle.
        pd: A pyverbs PD, or the address of a struct ibv_pd. Handles are then MemoryRegion.
        access: The rights of a get that names none. A read-only buffer gets no right to write.
        max_length: The longest range that register() can take.
        max_bytes, max_regions: Hard limits. None leaves them to the PINDOWN_ variables.
        max_host_bytes, max_device_bytes: Within max_bytes, those for the host and for each GPU.
        monitor: How releases are seen, as in PINDOWN_MONITOR.
        shared: What to do with shared memory and files, as in PINDOWN_SHARED.
        keep_at_fork: Keep idle registrations at a fork, which then has to copy their pages.
    """

    def __init__(
        self,
        *,
        register: Callable[[int, int, Access], Any] | None = None,
        deregister: Callable[[Any], object] | None = None,
        pd: object = None,
        access: Access = Access.LOCAL_WRITE,
        max_length: int | None = None,
        max_bytes: int | None = None,
        max_regions: int | None = None,
        max_host_bytes: int | None = None,
        max_device_bytes: int | None = None,
        monitor: Literal[
            "auto", "strict", "userfaultfd", "memhooks", "manual", "disabled"
        ] = "auto",
        shared: Literal["auto", "check", "trust", "never"] = "auto",
        keep_at_fork: bool = False,
    ) -> None:
        if shared not in _SHARED:
            raise ValueError(f"shared must be one of {_SHARED}, not {shared!r}")
        self._access = _check_access(access)
        options = (
            monitor,
            _SHARED.index(shared),
            _limit("max_bytes", max_bytes),
            _limit("max_regions", max_regions),
            _limit("max_host_bytes", max_host_bytes),
            _limit("max_device_bytes", max_device_bytes),
            keep_at_fork,
        )
        if pd is None and callable(register) and callable(deregister):
            longest = _limit("max_length", max_length)
            self._core = _core.over_callables(register, deregister, longest, options)
        elif pd is not None and register is None and deregister is None and max_length is None:
            address = _verbs.address_of_domain(pd)
            self._core = _core.over_verbs(address, pd, _verbs.region_at, options)
        else:
            raise TypeError("a cache needs either the callables register and deregister, or pd")
        _process.cache_opened()
        self._no_cuda: str | None = None
        try:
            self._core.attach_cuda()
        except Error as error:
            self._no_cuda = error.strerror

    def get(
        self,
        buffer: object,
        length: int | None = None,
        *,
        access: Access | None = None,
        exact: bool = False,
        trusted: bool = False,
    ) -> Reference:
        """Get a reference to a registration of the pages that are behind a buffer now.

        Args:
            buffer: Contiguous memory: a PyTorch tensor, or whatever has the buffer protocol,
                __array_interface__, __cuda_array_interface__ or DLPack. Or an address.
            length: With an address, the number of bytes. Nothing keeps that memory alive.
            access: The rights that are needed, if not the cache's.
            exact: Register just these bytes, and deregister them at the release.
            trusted: Vouch that no other process truncates this shared memory or punches a hole in
                it, so that it is cached and needs no check.

        Raises:
            TypeError, ValueError: The buffer is not contiguous memory, or cannot have the rights.
            Error: The library refused, as for an empty buffer or at a limit.
            Whatever register() or deregister() raised during the call.
        """
        memory = locate(buffer) if length is None else at(buffer, length)
        address, length, writable, owner = memory
        rights = self._access if access is None and writable else self._rights(access, writable)
        flags = (_EXACT if exact else 0) | (_TRUSTED if trusted else 0)
        try:
            return _core.get(self._core, address, length, owner, rights, flags)
        except FileExistsError:
            self._evict_overlaps([memory])
        return _core.get(self._core, address, length, owner, rights, flags)

    def get_list(
        self,
        buffers: Iterable[object],
        *,
        access: Access | None = None,
        exact: bool = False,
        trusted: bool = False,
    ) -> References:
        """Get references for all of some buffers or (address, length) pairs, or for none.

        An empty buffer gets no reference, and one that is longer than the device's largest region
        gets several. Otherwise it is as get().
        """
        flags = (_EXACT if exact else 0) | (_TRUSTED if trusted else 0)
        references = References()
        try:
            # The default rights differ between buffers that are read-only and those that are not.
            for writable, run in groupby(locate_all(buffers), operator.itemgetter(2)):
                memories, rights = tuple(run), self._rights(access, writable)
                get = partial(_core.get_list, self._core, memories, rights, flags)
                references += self._past_overlaps(get, memories)
        except BaseException:
            references.release()
            raise
        return references

    def add_arena(
        self,
        buffer: object,
        length: int | None = None,
        *,
        access: Access | None = None,
        trusted: bool = False,
    ) -> Arena:
        """Register a pool once. It serves every get inside it that asks for its rights or fewer.

        The arena is never evicted, and keeps the buffer alive. If pages of it are released, the
        next get there registers it again. The arguments are those of get().
        """
        memory = locate(buffer) if length is None else at(buffer, length)
        address, length, writable, owner = memory
        rights = self._rights(access, writable)
        key, flags = object(), _TRUSTED if trusted else 0
        add = partial(self._core.add_arena, key, address, length, owner, rights, flags)
        try:
            self._past_overlaps(add, [memory])
            return Arena(self._core, key)
        except BaseException:
            self._core.remove_arena(key)
            raise

    def invalidate(self, buffer: object, length: int | None = None) -> None:
        """Drop every registration that overlaps a buffer: now, or if it is held, at its release."""
        self._core.invalidate(*(locate(buffer) if length is None else at(buffer, length))[:2])

    def trim(self) -> None:
        """Deregister everything that is neither held nor an arena."""
        self._core.trim()

    def stats(self) -> Stats:
        """Read the counters."""
        counts, uncached = self._core.stats()
        return Stats(**counts, uncached=uncached)

    def entries(self) -> list[Entry]:
        """List the registrations, in order of address."""
        return [
            Entry(
                address=address,
                length=length,
                access=Access(access),
                cached=bool(flags & 1),
                held=bool(flags & 2),
                stale=bool(flags & 4),
                arena=bool(flags & 8),
            )
            for address, length, access, flags in self._core.entries()
        ]

    def describe(self) -> Description:
        """Tell which monitor is in use, and why anything is not cached."""
        monitor, bits, why = self._core.describe()
        uses = tuple(name for bit, name in _USES.items() if bits & bit)
        return Description(monitor=monitor, uses=uses, why=why, no_cuda=self._no_cuda)

    @property
    def closed(self) -> bool:
        """Whether close() has succeeded."""
        return self._core.closed

    def close(self) -> None:
        """Deregister everything, arenas too. A second close does nothing.

        Raises:
            Error: With EBUSY, if a reference is held or a call is under way. The cache stays open.
        """
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        try:
            self.close()
        except Error as error:
            # An exception's frames may still hold references. It must not be hidden for that.
            if kind is None or error.errno != errno.EBUSY:
                raise
            self.trim()

    def _rights(self, access: int | None, writable: bool) -> int:
        if access is None:
            return self._access if writable else self._access & ~_WRITES
        rights = _check_access(access)
        if not writable and rights & _WRITES:
            raise ValueError(f"a read-only buffer cannot have {Access(rights & _WRITES).name}")
        return rights

    def _past_overlaps(self, call: Callable[[], _Result], memories: Iterable[Memory]) -> _Result:
        """get() does the same in line, which is faster."""
        try:
            return call()
        except FileExistsError:
            self._evict_overlaps(memories)
        return call()

    def _evict_overlaps(self, memories: Iterable[Memory]) -> None:
        """For an engine that refuses a second registration of the same pages."""
        wanted = [_pages(address, length) for address, length, _, _ in memories]
        entries = [(entry, _pages(entry.address, entry.length)) for entry in self.entries()]
        in_use = [pages for entry, pages in entries if entry.held or entry.arena]
        for entry, pages in entries:
            if entry.held or entry.arena or not _overlaps(pages, wanted):
                continue
            if _overlaps(pages, in_use):  # An invalidation would end those too.
                self.trim()
                return
            self._core.invalidate(entry.address, entry.length)
