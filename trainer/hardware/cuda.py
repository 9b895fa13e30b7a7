"""This module finds NVIDIA's driver and pip's CUDA libraries, without importing TensorFlow."""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path

_DEVICE_FILES = Path("/dev")
_INSTALL = (
    "Install them with `GPU=1 scripts/make_env.sh`, or build the image with --build-arg GPU=1."
)


def preload() -> None:
    """Load cusolver early. TensorFlow 2.21 does not find it, and would then use no GPU."""
    for library in _libraries("cusolver/lib/libcusolver.so.*"):
        with suppress(OSError):  # TensorFlow then sees no GPU, which `why_no_gpu` explains
            ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


def has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def is_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def was_given_a_gpu() -> bool:
    # NVIDIA's device plugin names the GPUs; "all" is merely the default of CUDA's base images.
    named = os.environ.get("NVIDIA_VISIBLE_DEVICES", "") not in ("", "none", "void", "all")
    # GKE's device plugin sets no variable, and only mounts the GPUs' device files.
    mounted = "KUBERNETES_SERVICE_HOST" in os.environ and any(_DEVICE_FILES.glob("nvidia[0-9]*"))
    return (named or mounted) and not is_hidden()


def why_no_gpu() -> str:
    if is_hidden():
        return "CUDA_VISIBLE_DEVICES hides every GPU. Unset it to use them."
    if not has_driver():
        return (
            "NVIDIA's driver (libcuda.so.1) is missing. In a container, the runtime must mount it, "
            "in a folder that ldconfig or LD_LIBRARY_PATH names."
        )
    if not _libraries("cudnn/lib/libcudnn.so.*"):
        return f"NVIDIA's driver is installed, but the CUDA libraries are not. {_INSTALL}"
    return "The driver and CUDA libraries are installed. Check that `nvidia-smi` shows CUDA 12."


def _libraries(pattern: str) -> list[Path]:
    return [path for folder in sys.path for path in Path(folder, "nvidia").glob(pattern)]
