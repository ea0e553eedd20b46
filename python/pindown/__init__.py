# SPDX-License-Identifier: MIT
"""A cache of memory registrations that is never stale.

    with pindown.Cache(register=engine.register, deregister=engine.deregister) as cache:
        with cache.get(array) as ref:
            engine.send(ref.handle, ref.address, ref.length)

The cache notices when the pages behind an address are released, so a recycled address never gets
an old registration. Warnings go to the logger "pindown".
"""

from ._cache import Arena, Cache, References
from ._core import LIBRARY_VERSION, VERSION, Error, Reference
from ._values import Access, Description, Entry, Stats
from ._verbs import MemoryRegion

__version__ = VERSION

__all__ = [
    "LIBRARY_VERSION",
    "Access",
    "Arena",
    "Cache",
    "Description",
    "Entry",
    "Error",
    "MemoryRegion",
    "Reference",
    "References",
    "Stats",
]
