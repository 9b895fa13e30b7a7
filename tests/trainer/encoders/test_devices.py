import os
import shutil
import subprocess
import sys

import psutil
import pytest
import tensorflow as tf

from tests.needs import ROOT
from trainer import cuda, devices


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
    assert "hides them" in cuda.why_no_gpu()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(sys, "path", [])
    for has_driver, words in {False: "libcuda.so.1", True: "GPU=1"}.items():
        monkeypatch.setattr(cuda, "has_driver", lambda given=has_driver: given)
        assert words in cuda.why_no_gpu()


def test_bfloat16_is_not_fast_without_onednn(monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    assert not devices.has_fast_bfloat16()
