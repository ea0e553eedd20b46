# SPDX-License-Identifier: MIT
"""Times a hit from Python, in turns with a lookup in a hand-written dict cache."""

import importlib.util
import sys
import timeit
from typing import Any

import numpy as np

import pindown

ROUNDS, CALLS, ARRAYS = 15, 20, 1000
BASELINE = "dict, by array.ctypes.data and nbytes"
ROWS = {
    BASELINE: "for a in arrays: table[a.ctypes.data, a.nbytes]",
    "NumPy array: with, and ref.handle": "for a in arrays:\n with cache.get(a) as ref: ref.handle",
    "NumPy array: get and release": "for a in arrays: cache.get(a).release()",
    "address and length": "for a, n in table: cache.get(a, n).release()",
    "NumPy arrays in a list, each": "cache.get_list(arrays).release()",
}


def main() -> None:
    arrays = [np.ones(1 << 16, np.uint8) for _ in range(ARRAYS)]
    cache = pindown.Cache(register=max, deregister=id, max_bytes=1 << 40)
    table = {(array.ctypes.data, array.nbytes): 0 for array in arrays}
    names: dict[str, Any] = {"arrays": arrays, "cache": cache, "table": table}
    if importlib.util.find_spec("torch"):
        names["tensors"] = list(map(importlib.import_module("torch").from_numpy, arrays))
        ROWS["PyTorch tensor: get and release"] = "for t in tensors: cache.get(t).release()"
    for _ in range(3):  # until neighbours have merged
        cache.get_list(arrays).release()
    misses = cache.stats().misses
    timers = {row: timeit.Timer(code, globals=names) for row, code in ROWS.items()}
    best = dict.fromkeys(ROWS, float("inf"))
    for _ in range(ROUNDS):
        for row, timer in timers.items():
            best[row] = min(best[row], timer.timeit(CALLS) / CALLS / ARRAYS * 1e9)
    if cache.stats().misses != misses:
        sys.exit("some gets were not hits")
    print(f"Python {sys.version.split()[0]}, NumPy {np.__version__}; the target for an array is 2")
    for row, ns in best.items():
        print(f"{row:40} {ns:6.0f} ns {ns / best[BASELINE]:5.2f}")


main()
