"""This module reports the machine's cores, memory and CPU features, without TensorFlow."""

import ctypes
import gc
import os
from contextlib import suppress
from pathlib import Path

import joblib

MOST_STREAMS = 4  # photos that a CPU encodes at once. More would make a single photo wait longer.
_LIMITS_WITHOUT_BFLOAT16 = ("SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX512_CORE", "AVX512_CORE_VNNI")
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def cores() -> int:
    return joblib.cpu_count()


def has_fast_bfloat16() -> bool:
    """Return whether the CPU has bfloat16 instructions, and oneDNN is allowed to use them."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()  # OpenVINO uses oneDNN too
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0" or limit in _LIMITS_WITHOUT_BFLOAT16:
        return False
    try:
        return "avx512_bf16" in Path("/proc/cpuinfo").read_text().split()
    except OSError:
        return False


def memory() -> int:
    """Return the machine's memory in bytes, or its container's limit if that is lower."""
    import psutil

    total = psutil.virtual_memory().total
    for limit in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # no such file, or "max"
            total = min(total, int(Path(limit).read_text()))
    return total


def free_memory() -> int:
    """Return the bytes that this process could use: the available memory plus what it holds."""
    import psutil

    return min(memory(), psutil.virtual_memory().available + psutil.Process().memory_info().rss)


def release_memory() -> None:
    """Collect garbage and return freed memory to the system. Call it after dropping a model."""
    gc.collect()
    # glibc keeps freed memory for the thread that freed it, so usage would grow with each model.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
