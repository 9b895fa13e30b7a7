"""What this machine has, found without TensorFlow."""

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
    """Those that this process may run on, within its container's CPU quota."""
    return joblib.cpu_count()


def has_fast_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 in hardware. TensorFlow needs oneDNN to use that."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()  # OpenVINO uses oneDNN too
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0" or limit in _LIMITS_WITHOUT_BFLOAT16:
        return False
    try:
        return "avx512_bf16" in Path("/proc/cpuinfo").read_text().split()
    except OSError:
        return False


def memory() -> int:
    """Bytes, within its container's limit."""
    import psutil

    total = psutil.virtual_memory().total
    for limit in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # no such file, or "max"
            total = min(total, int(Path(limit).read_text()))
    return total


def free_memory() -> int:
    """Bytes that this process could come to hold."""
    import psutil

    return min(memory(), psutil.virtual_memory().available + psutil.Process().memory_info().rss)


def release_memory() -> None:
    """Free a finished step's models, which are full of cycles, before the next step's are made."""
    gc.collect()
    # glibc keeps what one thread frees for that thread, so each model would add to the last.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
