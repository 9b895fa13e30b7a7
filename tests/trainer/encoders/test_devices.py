import builtins
import os
import platform
import re
import shutil
import subprocess
import sys

import psutil
import pytest
import tensorflow as tf

from captions.errors import ShowtellError
from tests.needs import ROOT
from trainer import PYTHON_M
from trainer.hardware import cuda, devices, machine


def test_without_a_gpu_the_cores_are_counted(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0}, raising=False)
    assert devices.describe() == "the CPU (1 core)"


@pytest.mark.parametrize("count, expected", [(1, "1 GPU (T4)"), (2, "2 GPUs (T4)")])
def test_gpus_are_named(monkeypatch, count, expected):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: list(range(count)))
    monkeypatch.setattr(
        tf.config.experimental, "get_device_details", lambda _: {"device_name": "T4"}
    )
    assert devices.describe() == expected


def test_float32_is_not_tf32_and_memory_grows():
    tf.config.experimental.enable_tensor_float_32_execution(True)
    devices.configure()
    assert not tf.config.experimental.tensor_float_32_execution_enabled()
    code = "import os, sys, trainer; print(os.environ[sys.argv[1]], 'tensorflow' in sys.modules)"
    command = [sys.executable, "-c", code, "TF_FORCE_GPU_ALLOW_GROWTH"]
    assert subprocess.check_output(command, env={}, cwd=ROOT) == b"true False\n"


FREED = """
import psutil
from trainer.hardware import machine
import tensorflow as tf

with tf.device("CPU"):
    tensor = tf.ones([100_000_000])
del tensor
kept = psutil.Process().memory_info().rss
machine.release_memory()
print(kept - psutil.Process().memory_info().rss)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_freed_tensors_memory_is_kept_for_reuse_until_it_is_released(tmp_path):
    (tmp_path / "freed.py").write_text(FREED)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert int(subprocess.check_output([*PYTHON_M, "freed"], env=environment)) > 350e6


def test_cusolver_is_loaded_from_where_pip_puts_it(tmp_path, monkeypatch):
    library = tmp_path / "nvidia/cusolver/lib/libcusolver.so.11"
    library.parent.mkdir(parents=True)
    shutil.copy(_any_library(), library)
    monkeypatch.syspath_prepend(tmp_path)
    cuda.preload()
    assert str(library) in {each.path for each in psutil.Process().memory_maps()}


def _any_library():
    return next(each.path for each in psutil.Process().memory_maps() if "/libdl" in each.path)


def test_why_there_is_no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert "hides every GPU" in cuda.why_no_gpu()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(sys, "path", [])
    for has_driver, words in {False: "libcuda.so.1", True: "GPU=1"}.items():
        monkeypatch.setattr(cuda, "has_driver", lambda given=has_driver: given)
        assert words in cuda.why_no_gpu()


def test_bfloat16_is_not_fast_without_onednn(monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    assert not devices.has_fast_bfloat16()


@pytest.mark.parametrize("quota, cores", [("250000 100000", 3), ("50000 100000", 1), ("max 1", 64)])
def test_cores_are_counted_within_a_containers_quota(monkeypatch, tmp_path, quota, cores):
    (tmp_path / "cpu.max").write_text(quota)
    moved = {"/sys/fs/cgroup/cpu.max": tmp_path / "cpu.max"}
    exists, real_open = os.path.exists, open
    with monkeypatch.context() as patch:
        patch.setattr(os, "cpu_count", lambda: 64)
        patch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)
        patch.setattr(os.path, "exists", lambda path: exists(moved.get(path, path)))
        patch.setattr(builtins, "open", lambda p, *a, **k: real_open(moved.get(p, p), *a, **k))
        assert machine.cores() == cores


def test_the_image_finds_a_driver_where_gke_mounts_it(tmp_path):
    library = tmp_path / "usr/local/nvidia/lib64/libcuda.so.1"
    library.parent.mkdir(parents=True)
    shutil.copy(_any_library(), library)
    base = (ROOT / "deploy/Dockerfile").read_text().split("\nFROM ")[1]
    (folder,) = re.findall(r"ENV LD_LIBRARY_PATH=([/\w]+)", base)
    command = [sys.executable, "-c", "from trainer.hardware import cuda; assert cuda.has_driver()"]
    subprocess.run(command, env={"LD_LIBRARY_PATH": f"{tmp_path}{folder}"}, cwd=ROOT, check=True)


@pytest.mark.parametrize(
    "variables, device_file, fails",
    [
        ({"KUBERNETES_SERVICE_HOST": "127.0.0.1"}, "nvidia0", True),
        ({"NVIDIA_VISIBLE_DEVICES": "GPU-1234"}, "null", True),
        ({"NVIDIA_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "-1"}, "nvidia0", False),
        ({"KUBERNETES_SERVICE_HOST": "127.0.0.1", "NVIDIA_VISIBLE_DEVICES": "all"}, "null", False),
        ({}, "nvidia0", False),  # a workstation, which gets a warning
    ],
)
def test_a_container_that_was_given_a_gpu_and_sees_none_fails(
    monkeypatch, tmp_path, variables, device_file, fails
):
    (tmp_path / device_file).touch()
    monkeypatch.setattr(cuda, "_DEVICE_FILES", tmp_path)
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    if fails:
        with pytest.raises(ShowtellError, match="was given a GPU, and TensorFlow sees none"):
            devices.configure()
    else:
        assert devices.configure() == []


def test_a_gpu_without_kernels_gets_a_sentence_unless_it_computes_anyway(monkeypatch):
    def configure(capability, child):
        details = {"device_name": "RTX 5090", "compute_capability": capability}
        monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: details)
        monkeypatch.setattr(devices, "PYTHON_M", (sys.executable, "-c", child))
        return devices.configure()

    if not tf.test.is_built_with_cuda():
        pytest.skip("this TensorFlow has kernels for no GPU")
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["gpu"])
    monkeypatch.setattr(devices, "_gpu_works", devices._gpu_works.__wrapped__)
    crash = "import os; os.kill(os.getpid(), 9)"
    for capability in [(7, 5), (8, 6), (9, 0)]:
        assert configure(capability, crash) == ["gpu"]
    assert configure((12, 0), "pass") == ["gpu"]
    with pytest.raises(ShowtellError, match=r"no kernels for the RTX 5090 \(compute capability 12"):
        configure((12, 0), crash)
