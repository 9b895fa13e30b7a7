"""What TensorFlow computes on."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

import tensorflow as tf


def configure() -> list[tf.config.PhysicalDevice]:
    """The visible GPUs, set to take memory as they need it, so that processes can share one."""
    gpus = tf.config.get_visible_devices("GPU")
    for gpu in gpus:
        # Too late once TensorFlow has started, and refused for a GPU split into logical ones.
        with suppress(RuntimeError, ValueError):
            tf.config.experimental.set_memory_growth(gpu, True)
    return gpus


def describe() -> str:
    """For a sentence: "the CPU (2 cores)" or "2 GPUs (Tesla T4)"."""
    gpus = configure()
    if not gpus:
        return f"the CPU ({_count(cores(), 'core')})"
    names = Counter(_details(gpu).get("device_name", "unnamed") for gpu in gpus)
    return f"{_count(len(gpus), 'GPU')} ({', '.join(names)})"


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def has_fast_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 in hardware. TensorFlow needs oneDNN to use that."""
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0":
        return False
    try:
        return "avx512_bf16" in Path("/proc/cpuinfo").read_text().split()
    except OSError:
        return False


def _details(gpu: tf.config.PhysicalDevice) -> dict[str, str]:
    return tf.config.experimental.get_device_details(gpu)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
