"""Timing, the processor's limit, and the rows that `make bench` prints."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.torch_baseline import best_seconds
from trainer.hardware import devices

Row = dict[str, Any]
_SIZES = (1024, 2048, 3072)  # of the square matrices that show the limit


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


@cache
def matmul_limit(precision: str) -> float:
    """TensorFlow's best FLOP/s of matrix products, or in float32 NumPy's if it is higher."""

    def in_numpy(size: int) -> float:
        matrix = np.random.default_rng(0).random((size, size), np.float32)
        return 2 * size**3 / best_seconds(lambda: matrix @ matrix, 8)

    def in_tensorflow(size: int) -> float:
        matrix = tf.cast(tf.random.stateless_uniform([size, size], [0, 0]), precision)
        return 2 * size**3 / best_seconds(lambda: tf.matmul(matrix, matrix)[0, 0].numpy(), 8)

    limit = max(map(in_tensorflow, _SIZES))
    if precision == "float32":
        limit = max(limit, *map(in_numpy, _SIZES))
    print(f"On {devices.describe()}, {precision} products reach {limit / 1e9:,.0f} GFLOP/s.")
    return limit


def with_the_better_compiler(name: str, measure: Callable[[bool], float]) -> float:
    """A baseline's rate with `jit_compile` or without, whichever is higher."""
    plain, compiled = measure(False), measure(True)
    print(f"{name}'s baseline does {plain:,.1f} a second, and {compiled:,.1f} with XLA.")
    return max(plain, compiled)
