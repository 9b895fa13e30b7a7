"""This module chooses the devices, distribution strategy and precision that TensorFlow uses."""

import os
import queue
import subprocess
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, Generic, TypeVar

import tensorflow as tf

from captions.errors import ShowtellError
from captions.progress import counted
from trainer import PYTHON_M
from trainer.hardware import cuda
from trainer.hardware.machine import cores, has_fast_bfloat16

Model = TypeVar("Model")
Item = TypeVar("Item")
Result = TypeVar("Result")

_FIRST_WITH_BFLOAT16, _FIRST_WITH_FAST_FLOAT16 = (8, 0), (7, 0)  # CUDA compute capabilities
_USE_THE_CPU = "To run on the CPU, set CUDA_VISIBLE_DEVICES=-1."

_across_machines: list[tf.distribute.Strategy] = []

cuda.preload()  # before anything asks TensorFlow for its devices
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(cores()))  # its own count ignores a CPU quota


def configure() -> list[tf.config.PhysicalDevice]:
    """Turn off TensorFloat-32 and return the visible GPUs. Raise if an assigned GPU is unusable."""
    # TensorFloat-32 (from Ampere on) keeps only 10 bits in products, which changes the features.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    gpus = tf.config.get_visible_devices("GPU")
    if not gpus and cuda.was_given_a_gpu():
        raise ShowtellError(
            f"This container was given a GPU, and TensorFlow sees none. {cuda.why_no_gpu()} "
            f"{_USE_THE_CPU}"
        )
    for details in map(_details, gpus):
        capability = details.get("compute_capability")
        if capability and not _is_built_for(*capability) and not _gpu_works():
            raise ShowtellError(
                f"TensorFlow {tf.__version__} has no kernels for the {details.get('device_name')} "
                f"(compute capability {capability[0]}.{capability[1]}). Use another GPU, or a "
                f"TensorFlow that was built for this one. {_USE_THE_CPU}"
            )
    return gpus


@contextmanager
def unoptimized() -> Iterator[None]:
    """Turn off graph optimization, which is not worth its time for a graph that runs only once."""
    option, optimizer = "disable_meta_optimizer", tf.config.optimizer
    before = optimizer.get_experimental_options().get(option, False)
    optimizer.set_experimental_options({option: True})
    try:
        yield
    finally:
        optimizer.set_experimental_options({option: before})


def require_gpu() -> None:
    if not configure():
        raise ShowtellError(f"A GPU was asked for, and TensorFlow sees none. {cuda.why_no_gpu()}")


def _is_built_for(major: int, minor: int) -> bool:
    """Return whether TensorFlow was built for GPUs of CUDA compute capability `major.minor`."""
    targets = tf.sysconfig.get_build_info().get("cuda_compute_capabilities", ())
    built = (divmod(int("".join(filter(str.isdigit, target))), 10) for target in targets)
    return any((major, 0) <= each <= (major, minor) for each in built)


@cache
def _gpu_works() -> bool:
    """Test whether the GPU can run a kernel. A failure may abort, so a child process tries it."""
    return subprocess.run([*PYTHON_M, __name__], capture_output=True, check=False).returncode == 0


def names() -> list[str]:
    configure()
    logical = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return [device.name for device in logical]


class Copies(Generic[Model]):
    """A pool with a copy of a model on each device. Each runs up to `in_flight` tasks at once."""

    def __init__(self, load: Callable[[], Model], in_flight: int = 1) -> None:
        self._copies: dict[str | None, Model] = {}
        for name in found if len(found := names()) > 1 else [None]:
            with _on(name):
                self._copies[name] = load()
        self.first = next(iter(self._copies.values()))
        self._threads = len(self._copies) * in_flight
        self._free: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        for name in list(self._copies) * in_flight:
            self._free.put(name)

    def __len__(self) -> int:
        return len(self._copies)

    def map(self, work: Callable[[Model, Item], Result], items: Iterable[Item]) -> list[Result]:
        def on_a_free_one(item: Item) -> Result:
            name = self._free.get()
            try:
                with _on(name):
                    return work(self._copies[name], item)
            finally:
                self._free.put(name)

        with ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(on_a_free_one, items))


def _on(name: str | None) -> AbstractContextManager:
    return tf.device(name) if name else nullcontext()


def describe() -> str:
    """Describe the devices for a message, such as "the CPU (2 cores)" or "2 GPUs (Tesla T4)"."""
    gpus = configure()
    if not gpus:
        return f"the CPU ({counted(cores(), 'core')})"
    names = Counter(_details(gpu).get("device_name", "unnamed") for gpu in gpus)
    return f"{counted(len(gpus), 'GPU')} ({', '.join(names)})"


@cache  # a second MirroredStrategy in one process can crash it
def strategy() -> tf.distribute.Strategy:
    if _across_machines:
        return _across_machines[0]
    if len(found := names()) == 1:
        return tf.distribute.get_strategy()
    return tf.distribute.MirroredStrategy(found)


def join_machines() -> None:
    """Wait for and join the machines in TF_CONFIG. Call this before any other TensorFlow work."""
    configure()
    _across_machines.append(tf.distribute.MultiWorkerMirroredStrategy())


def precision(wanted: str, allow_float16: bool = True) -> str:
    """Resolve `train.precision`, turning `auto` into the fastest type that this hardware has."""
    if wanted != "auto":
        return wanted
    gpus = configure()
    if not gpus:
        return "bfloat16" if has_fast_bfloat16() else "float32"
    oldest = min(_details(gpu).get("compute_capability", (0, 0)) for gpu in gpus)
    if oldest >= _FIRST_WITH_BFLOAT16:
        return "bfloat16"
    return "float16" if allow_float16 and oldest >= _FIRST_WITH_FAST_FLOAT16 else "float32"


def _details(gpu: tf.config.PhysicalDevice) -> dict[str, Any]:
    return tf.config.experimental.get_device_details(gpu)


if __name__ == "__main__":  # for `_gpu_works`
    for device in tf.config.list_logical_devices("GPU"):
        with tf.device(device.name):
            tf.tanh(tf.cast(tf.random.normal([8]), tf.float16)).numpy()
