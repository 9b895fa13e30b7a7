"""Timing, and the rows that `make bench` prints."""

import time
from collections.abc import Callable, Mapping
from typing import Any

Limits = Mapping[str, float]  # the best FLOP/s of matrix products, for each precision to measure
Row = dict[str, Any]


def row(
    name: str, unit: str, ours: float, baseline: float | None = None, limit: float | None = None
) -> Row:
    return {"name": name, "ours": ours, "baseline": baseline, "limit": limit, "unit": unit}


def rate(work: Callable[[], int], seconds: float) -> float:
    """Items per second, where `work` returns how many it did. Tracing is not timed."""

    def timed(seconds: float) -> float:
        done, began = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - began) < seconds:
            done += work()
        return done / elapsed

    work()
    timed(seconds / 3)  # later calls trace the weight decay, and meet new shapes
    return timed(seconds)


def with_the_better_compiler(name: str, measure: Callable[[bool], float]) -> float:
    """A baseline's rate with `jit_compile` or without, whichever is higher."""
    plain, compiled = measure(False), measure(True)
    print(f"{name}'s baseline does {plain:,.1f} a second, and {compiled:,.1f} with XLA.")
    return max(plain, compiled)
