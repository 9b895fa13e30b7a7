"""What TensorFlow computes on, and in what precision."""

import gc
import time
from collections import Counter
from contextlib import suppress
from functools import cache
from typing import Any

import tensorflow as tf

from trainer.machine import cores, has_fast_bfloat16

_FIRST_WITH_BFLOAT16, _FIRST_WITH_FAST_FLOAT16 = (8, 0), (7, 0)  # CUDA compute capabilities


def configure() -> list[tf.config.PhysicalDevice]:
    """The visible GPUs, set to take memory as they need it, so that processes can share one."""
    gpus = tf.config.get_visible_devices("GPU")
    for gpu in gpus:
        # Too late once TensorFlow has started, and refused for a GPU split into logical ones.
        with suppress(RuntimeError, ValueError):
            tf.config.experimental.set_memory_growth(gpu, True)
    return gpus


def release_memory() -> None:
    """Free a finished step's models, which are full of cycles, before the next step's are made."""
    gc.collect()


def describe() -> str:
    """For a sentence: "the CPU (2 cores)" or "2 GPUs (Tesla T4)"."""
    gpus = configure()
    if not gpus:
        return f"the CPU ({_count(cores(), 'core')})"
    names = Counter(_details(gpu).get("device_name", "unnamed") for gpu in gpus)
    return f"{_count(len(gpus), 'GPU')} ({', '.join(names)})"


@cache  # a second MirroredStrategy in one process can crash it
def strategy() -> tf.distribute.Strategy:
    """Mirrored over every GPU. Without GPUs, over the CPU's logical devices if it has several."""
    configure()
    logical = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if len(logical) == 1:
        return tf.distribute.get_strategy()
    return tf.distribute.MirroredStrategy([device.name for device in logical])


def precision(wanted: str, allow_float16: bool = True) -> str:
    """What `train.precision` means here."""
    if wanted != "auto":
        return wanted
    gpus = configure()
    if not gpus:
        return "bfloat16" if has_fast_bfloat16() else "float32"
    oldest = min(_details(gpu).get("compute_capability", (0, 0)) for gpu in gpus)
    if oldest >= _FIRST_WITH_BFLOAT16:
        return "bfloat16"
    return "float16" if allow_float16 and oldest >= _FIRST_WITH_FAST_FLOAT16 else "float32"


def matmul_rate(dtype: str, size: int = 1024) -> float:
    """The best FLOP/s of a few square matrix products."""
    matrix, seconds = tf.cast(tf.random.stateless_uniform([size, size], [0, 0]), dtype), []
    for _ in range(8):
        start = time.perf_counter()
        tf.matmul(matrix, matrix)[0, 0].numpy()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


def _details(gpu: tf.config.PhysicalDevice) -> dict[str, Any]:
    return tf.config.experimental.get_device_details(gpu)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
