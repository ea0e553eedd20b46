# SPDX-License-Identifier: MIT
"""Runs the rows for pindown and UCX in turns, prints the table, and writes JSON and a chart."""

import argparse
import ctypes.util
import json
import os
import platform
import statistics
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Optional

import chart


@dataclass(frozen=True)
class Run:
    """One process: a row, for a cache, in an environment."""

    row: str
    cache: str = "auto"  # "ucx", or a pindown monitor
    preload: str = ""


@dataclass
class Result:
    title: str
    unit: str
    pindown: float
    ucx: Optional[float]

    def ratio(self) -> Optional[float]:
        return self.ucx / self.pindown if self.ucx and self.pindown > 0 else None


# row, title, unit
ROWS: list[tuple[str, str, str]] = [
    ("in-flight-64", "hit, 64 references in flight", "ns"),
    ("in-flight-1024", "hit, 1,024 references in flight", "ns"),
    ("slices", "hit, random slices of 8 GiB", "ns"),
    ("hand-over", "hit, put on another thread", "ns"),
    ("discard", "madvise elsewhere in a cached mapping", "ns"),
    ("cycle-hits", "mmap, miss, two hits, munmap", "ns"),
    ("shuffled", "hit, 1,024 in flight, put in random order", "ns"),
    ("beside-held", "hit, 64 in flight and 8 held for ever", "ns"),
    ("pools", "hit, random slices of 16 pools of 4 MiB", "ns"),
    ("shared", "hit, random slices of a trusted 8 GiB memfd", "ns"),
    ("arena", "hit, slices of an arena, with fewer rights", "ns"),
    ("list", "hit, for each element of a list of 16", "ns"),
    ("flags", "hit, with request flags", "ns"),
    ("identify", "hit, host memory with identify", "ns"),
    ("hit-one", "hit, one region", "ns"),
    ("hit-thousand", "hit, among 1,000", "ns"),
    ("hit-part", "hit on a part, among 1,000", "ns"),
    ("hit-many", "hit, among 100,000", "ns"),
    ("two-threads", "hit, two threads on one region", "ns"),
    ("miss", "miss, in a mapping seen before", "ns"),
    ("miss-in-flight", "miss that evicts, 1,024 in flight", "ns"),
    ("cycle", "mmap, miss, munmap", "ns"),
    ("unrelated", "added to an unrelated mmap and munmap", "ns"),
    ("memory", "memory per region", "B"),
    ("memory-aligned", "the same, regions aligned to 64 KiB", "B"),
    ("tail", "99.9th percentile of a hit, under churn", "ns"),
]
NOT_DRAWN = ["memory-aligned", "tail"]
MONITORS = ["auto", "strict", "userfaultfd", "memhooks"]
MONITOR_ROWS = ["hit-one", "miss", "cycle", "cycle-hits", "discard", "unrelated"]
HEAP_ROWS = {"heap": "watching", "heap-gets": "watching and gets"}
DIFFERENCES = ["unrelated", "unrelated-alone", *HEAP_ROWS]
# Processes in each turn, for rows that are quick and that vary from one process to the next.
REPEATS = {"unrelated": 15, "unrelated-alone": 15, "cycle": 4, "cycle-alone": 4, "two-calls": 4,
           "hit-one": 4, "hit-thousand": 4, "hit-part": 4, "miss": 4,
           "in-flight-64": 3, "in-flight-1024": 3, "slices": 3, "hand-over": 3, "discard": 15,
           "discard-alone": 15, "cycle-hits": 15}
# This row needs userfaultfd but opens no cache. It is listed under that monitor so that, where
# userfaultfd is refused, measure() leaves it out instead of failing.
DISCARD_ALONE = Run("discard-alone", "userfaultfd")
Best = dict[Run, float]


def allocators() -> dict[str, str]:
    jemalloc = ctypes.util.find_library("jemalloc")
    return {"glibc": ""} | ({"jemalloc": jemalloc} if jemalloc else {})


def plan(with_ucx: bool) -> list[Run]:
    runs = [Run("two-calls"), Run("one-thread"), Run("cycle-alone"), Run("unrelated-alone"),
            DISCARD_ALONE]
    for row, *_ in ROWS:
        runs += [Run(row)] + ([Run(row, "ucx")] if with_ucx else [])
        runs += [Run(row, monitor) for monitor in MONITORS[1:] if row in MONITOR_ROWS]
    for preload in allocators().values():
        runs += [Run(row, preload=preload) for row in HEAP_ROWS]
    return runs


def trimmed_mean(values: list[float]) -> float:
    """Of the middle half. Processes fall into two groups, between which a median would jump."""
    cut = len(values) // 4
    return statistics.mean(sorted(values)[cut:len(values) - cut])


def measure(runs: list[Run], options: argparse.Namespace) -> Best:
    """A monitor that does not work is left out."""
    turns: dict[Run, list[float]] = {}
    turn = [run for repeat in range(max(REPEATS.values())) for run in runs
            if repeat < REPEATS.get(run.row, 1)
            and (repeat == 0 or run.cache in ("auto", "ucx") or run.row in DIFFERENCES
                 or run == DISCARD_ALONE)]
    for _ in range(options.turns):
        for run in turn:
            program = (options.heap if run.row in HEAP_ROWS
                       else options.ucx if run.cache == "ucx" else options.pindown)
            changes = {"PINDOWN_MONITOR": run.cache, "LD_PRELOAD": run.preload}
            # Rows with long rounds need few of them.
            long = run.row in ("one-thread", "two-threads") or (
                run.row == "hit-one" and run.cache in ("strict", "userfaultfd"))
            done = subprocess.run([program, run.row] + (["4"] if long else []),
                                  env=os.environ | changes, text=True,
                                  stdout=subprocess.PIPE, check=run.cache in ("auto", "ucx"))
            if done.returncode == 0:
                turns.setdefault(run, []).append(float(done.stdout))
    # Noise only ever adds to a time, but moves a difference either way.
    return {run: trimmed_mean(values) if run.row in DIFFERENCES else min(values)
            for run, values in turns.items()}


def figure(best: Best, row: str, cache: str) -> Optional[float]:
    value = best.get(Run(row, cache))
    if value is not None and row == "unrelated":
        return value - best[Run("unrelated-alone")]
    return value


def number(value: Optional[float], unit: str = "") -> str:
    if value is None:
        return "-"
    return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}") + unit


def print_table(head: list[str], lines: list[list[str]]) -> None:
    widths = [max(len(line[i]) for line in [head] + lines) for i in range(len(head))]
    for line in [head, ["-" * width for width in widths]] + lines:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(line, widths)) + " |")
    print()


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = next((line.split(":")[1].strip() for line in lines if "model name" in line), "")
    return f"{cpu or platform.machine()}, {os.cpu_count()} CPUs, Linux {platform.release()}"


def report(best: Best, options: argparse.Namespace) -> None:
    peer = f"UCX {options.ucx_version}"
    results = [Result(title, unit, figure(best, row, "auto") or 0, figure(best, row, "ucx"))
               for row, title, unit in ROWS]
    monitors = {monitor: {row: figure(best, row, monitor) for row in MONITOR_ROWS}
                for monitor in MONITORS}
    scaling = best[Run("one-thread")] / best[Run("two-threads")]
    heap = {name: {title: best[Run(row, preload=path)] for row, title in HEAP_ROWS.items()}
            for name, path in allocators().items()}

    print(machine(), end="\n\n")
    print_table(["row", "pindown", peer, "ratio"],
                [[r.title, number(r.pindown, " " + r.unit), number(r.ucx, " " + r.unit),
                  number(r.ratio())] for r in results])
    print_table(["monitor"] + MONITOR_ROWS,
                [[monitor] + [number(value, " ns") for value in rows.values()]
                 for monitor, rows in monitors.items()])
    print_table(["added to a malloc-heavy program"] + list(HEAP_ROWS.values()),
                [[name] + [f"{value:+.1f}%" for value in percent.values()]
                 for name, percent in heap.items()])
    print(f"Two calls into a library that do nothing take {number(best[Run('two-calls')], ' ns')}.")
    print(f"An mmap and munmap with no cache take {number(best[Run('cycle-alone')], ' ns')}.")
    print(f"A discard's three system calls alone take {number(best.get(DISCARD_ALONE), ' ns')}.")
    print(f"Two threads do {scaling:.2f} times the work of one.")

    document = {"machine": machine(), "peer": peer, "turns": options.turns,
                "rows": [asdict(r) | {"ratio": r.ratio()} for r in results],
                "monitors_ns": monitors, "two_threads_over_one": scaling, "heap_percent": heap,
                "two_calls_ns": best[Run("two-calls")],
                "mmap_and_munmap_ns": best[Run("cycle-alone")],
                "discard_calls_ns": best.get(DISCARD_ALONE)}
    (options.out / "bench.json").write_text(json.dumps(document, indent=2) + "\n")
    bars = [chart.Pair(r.title, r.unit, r.pindown, r.ucx) for (row, *_), r in zip(ROWS, results)
            if r.ucx and row not in NOT_DRAWN]
    if bars:
        (options.out / "bench.svg").write_text(chart.draw(bars, "pindown", peer))
    print(f"\nWritten to {options.out}: bench.json" + (", bench.svg" if bars else ""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pindown", required=True, help="the rows program built on pindown")
    parser.add_argument("--ucx", help="the one built on UCX")
    parser.add_argument("--heap", required=True, help="the malloc-heavy program")
    parser.add_argument("--ucx-version", default="")
    parser.add_argument("--turns", type=int, choices=range(1, 101), metavar="1..100", default=5)
    parser.add_argument("--out", type=Path, default=Path("."))
    options = parser.parse_args()
    report(measure(plan(options.ucx is not None), options), options)


if __name__ == "__main__":
    main()
