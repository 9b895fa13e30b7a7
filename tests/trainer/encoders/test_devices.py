import os

import pytest
import tensorflow as tf

from trainer import devices


def test_without_a_gpu_the_cores_are_counted(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0}, raising=False)
    assert devices.describe() == "the CPU (1 core)"


@pytest.mark.parametrize("count, expected", [(1, "1 GPU (T4)"), (2, "2 GPUs (T4)")])
def test_gpus_are_named_and_take_memory_as_they_need_it(monkeypatch, count, expected):
    growing = {}
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: list(range(count)))
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", growing.__setitem__)
    monkeypatch.setattr(
        tf.config.experimental, "get_device_details", lambda _: {"device_name": "T4"}
    )
    assert devices.describe() == expected
    assert growing == dict.fromkeys(range(count), True)


def test_bfloat16_is_not_fast_without_onednn(monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    assert not devices.has_fast_bfloat16()
