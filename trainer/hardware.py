"""Which devices training uses, and in what precision."""

from functools import cache

import tensorflow as tf

from trainer import devices

_FIRST_WITH_BFLOAT16, _FIRST_WITH_FAST_FLOAT16 = (8, 0), (7, 0)  # CUDA compute capabilities


@cache  # a second MirroredStrategy in one process can crash it
def strategy() -> tf.distribute.Strategy:
    """Mirrored over every GPU. Without GPUs, over the CPU's logical devices if it has several."""
    devices.configure()
    logical = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if len(logical) == 1:
        return tf.distribute.get_strategy()
    return tf.distribute.MirroredStrategy([device.name for device in logical])


def precision(wanted: str) -> str:
    """What `train.precision` means here."""
    if wanted != "auto":
        return wanted
    gpus = devices.configure()
    if not gpus:
        return "bfloat16" if devices.has_fast_bfloat16() else "float32"
    details = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
    oldest = min(each.get("compute_capability", (0, 0)) for each in details)
    if oldest >= _FIRST_WITH_BFLOAT16:
        return "bfloat16"
    return "float16" if oldest >= _FIRST_WITH_FAST_FLOAT16 else "float32"
