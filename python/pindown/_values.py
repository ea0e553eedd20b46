# SPDX-License-Identifier: MIT
"""Access rights, and what a cache reports."""

import enum
from dataclasses import dataclass


class Access(enum.IntFlag):
    """The rights of a registration. The values are not those of IBV_ACCESS_*.

    With READ alone the local device only reads. A remote write or atomic includes LOCAL_WRITE.
    """

    READ = 0
    LOCAL_WRITE = 1
    REMOTE_READ = 2
    REMOTE_WRITE = 4
    REMOTE_ATOMIC = 8
    ON_DEVICE = 16
    """Not a right: the cache sets it for register() if the memory is a GPU's."""


@dataclass(frozen=True, kw_only=True)
class Stats:
    """A cache's counters. Every get that succeeds is one hit or one miss."""

    hits: int
    misses: int
    fast_hits: int
    slow_hits: int
    """Hits that had to search, deregister or make a system call."""
    uncached: dict[str, int]
    """Misses that were not cached, by reason."""
    evictions: int
    invalidations: int
    merges: int
    pins: int
    unpins: int
    failed_pins: int
    failed_unpins: int
    bytes_registered: int
    """By all registrations so far, in whole pages."""
    regions: int
    bytes_pinned: int
    device_bytes_pinned: int
    max_regions: int
    max_bytes: int


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One registration, at the time of Cache.entries()."""

    address: int
    length: int
    access: Access
    cached: bool
    held: bool
    stale: bool
    arena: bool


@dataclass(frozen=True, kw_only=True)
class Description:
    """How a cache learns that pages were released."""

    monitor: str
    uses: tuple[str, ...]
    """Some of "hooks", "events" and "probe"."""
    why: str
    """What was chosen and why, and each warning so far with its remedy."""
    no_cuda: str | None
    """Why the memory of NVIDIA's GPUs is not cached, or None if their driver is attached."""
