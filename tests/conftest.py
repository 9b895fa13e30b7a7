import gc
import inspect
import logging
import os
import weakref
from pathlib import Path

import pytest
import wrapt
from hypothesis import settings

# Without this, Google's auth library looks for a cloud metadata server.
os.environ["NO_GCE_CHECK"] = "true"
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has one core, and threads would only wait
    for variable in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
gc.set_threshold(50_000)  # as the command line does


@wrapt.when_imported("apache_beam.transforms.core")
def _remember_signatures(core):
    """Beam reads the same methods' signatures 80,000 times in a small run: a tenth of its time."""
    read, known = core.get_function_args_defaults, weakref.WeakKeyDictionary()

    def remembered(method):
        if not (inspect.ismethod(method) and inspect.isfunction(method.__func__)):
            return read(method)
        if method.__func__ not in known:
            known[method.__func__] = read(method)
        return tuple(map(list, known[method.__func__]))

    core.get_function_args_defaults = remembered


settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A folder of synthetic scenes. Copy it before changing it."""
    from captions.synthetic import write_scenes
    from tests.runs import SCENES

    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, SCENES)
    return folder


@pytest.fixture(scope="session")
def tiny_smolvlm(tmp_path_factory):
    """A folder for `model.weights`, with a tiny random model of that family."""
    from tests.trainer.pretrained.tiny import write_model

    return write_model(tmp_path_factory.mktemp("tiny-smolvlm"))


@pytest.fixture(scope="session")
def context_model(tiny_smolvlm, tmp_path_factory):
    """An exported, uncalibrated tiny SmolVLM that reads `brand` and `gender`.

    It writes "Puma Men shoe" and the like, for the values in tests/trainer/pretrained/shop.py.
    """
    from tests.trainer.pretrained.shop import write_model

    return write_model(tiny_smolvlm, tmp_path_factory.mktemp("shop"))


@pytest.fixture
def said(monkeypatch, caplog):
    """Gives what has been told to the user so far."""
    monkeypatch.setattr(logging.getLogger("showtell"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("showtell"), "propagate", False)
    caplog.set_level(logging.INFO, "showtell")
    return lambda: " ".join(caplog.messages)


@pytest.fixture(scope="session")
def first_run(scenes, tmp_path_factory):
    """The JSON of a real run that pushed version 1 to `pushed_home`."""
    from tests.runs import run

    # With 40 calibrating photos, only this precision is earned on any processor and seed.
    return run(scenes, tmp_path_factory.mktemp("home"), "confidence.precision=0.7")


@pytest.fixture(scope="session")
def onnx_export(pushed_home, tmp_path_factory):
    """The JSON of exporting that home's model. Its `path` loads in a moment, with no TensorFlow."""
    from tests.runs import showtell

    folder = tmp_path_factory.mktemp("onnx") / "model"
    outcome = showtell("export", folder, "--format", "onnx", "--home", pushed_home, "--json")
    assert outcome.status == 0, outcome.err
    return outcome.json


@pytest.fixture(scope="session")
def pushed_home(first_run):
    """A home that serves one good model of `scenes`. Copy it before changing it."""
    return Path(first_run["pushed"]).parents[1]
