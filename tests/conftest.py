import gc
import inspect
import logging
import os
import shutil
import signal
import traceback
import weakref
from pathlib import Path
from types import SimpleNamespace

import pytest
import wrapt
from hypothesis import settings

from tests import sharing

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


@wrapt.when_imported("kfp.dsl.pipeline_task")
def _read_the_stack_without_its_source(pipeline_task):
    """KFP calls `inspect.stack()` for each setting of a task, only to learn its caller's name.

    For an xdist worker's frames that searches every module, and a package takes 4 s, not 0.2 s.
    """

    def stack():
        frames = traceback.walk_stack(inspect.currentframe().f_back)
        return [(f, f.f_code.co_filename, line, f.f_code.co_name) for f, line in frames]

    pipeline_task.inspect = SimpleNamespace(**vars(inspect) | {"stack": stack})


settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


# Two workers end together when the long files start first, and the quick ones fill the gap.
SLOWEST_FIRST = ("end_to_end", "golden", "released", "showtell", "trainer", "pipeline")


def pytest_collection_modifyitems(config, items):
    def place(item):
        folder = item.path.relative_to(config.rootpath).parts[1]
        return SLOWEST_FIRST.index(folder) if folder in SLOWEST_FIRST else len(SLOWEST_FIRST)

    if "PYTEST_XDIST_WORKER" in os.environ and not config.getoption("random_order_enabled"):
        items.sort(key=place)


@pytest.fixture(scope="session", autouse=True)
def _share_between_workers(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    sharing.start((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "shared")


@pytest.fixture(scope="session")
def scenes():
    """A folder of synthetic scenes. Copy it before changing it."""
    from captions.synthetic import write_scenes
    from tests.runs import SCENES

    def make(folder):
        write_scenes(folder, SCENES)
        return folder

    return Path(sharing.fixture("scenes", make))


@pytest.fixture(scope="session")
def tiny_smolvlm():
    """A folder for `model.weights`, with a tiny random model of that family."""
    from tests.trainer.pretrained.tiny import write_model

    return Path(sharing.fixture("tiny-smolvlm", write_model))


@pytest.fixture(scope="session")
def context_model(tiny_smolvlm):
    """An exported, uncalibrated tiny SmolVLM that reads `brand` and `gender`.

    It writes "Puma Men shoe" and the like, for the values in tests/trainer/pretrained/shop.py.
    """
    from tests.trainer.pretrained.shop import write_model

    return Path(sharing.fixture("shop", lambda folder: write_model(tiny_smolvlm, folder)))


@pytest.fixture
def said(monkeypatch, caplog):
    """Gives what has been told to the user so far."""
    monkeypatch.setattr(logging.getLogger("showtell"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("showtell"), "propagate", False)
    caplog.set_level(logging.INFO, "showtell")
    return lambda: " ".join(caplog.messages)


@pytest.fixture(scope="session")
def first_run(scenes):
    """The JSON of a real run that pushed version 1. Only read the files that it names."""
    from tests.runs import run

    # With 40 calibrating photos, only this precision is earned on any processor and seed.
    return sharing.fixture("home", lambda home: run(scenes, home, "confidence.precision=0.7"))


@pytest.fixture(scope="session")
def onnx_export(pushed_home, tmp_path_factory):
    """The JSON of exporting that home's model. Its `path` loads in a moment, with no TensorFlow."""
    from tests.runs import showtell

    folder = tmp_path_factory.mktemp("onnx") / "model"
    outcome = showtell("export", folder, "--format", "onnx", "--home", pushed_home, "--json")
    assert outcome.status == 0, outcome.err
    return outcome.json


@pytest.fixture(scope="session")
def pushed_home(first_run, tmp_path_factory):
    """The home of `first_run`, which serves one good model. Copy it before changing it.

    Even captioning records something in a home, so each worker has a copy of its own.
    """
    original = Path(first_run["pushed"]).parents[1]
    return shutil.copytree(original, tmp_path_factory.mktemp("pushed") / "home", symlinks=True)


@pytest.fixture(scope="session", autouse=True)
def _hears_ctrl_c():
    """A shell's background job ignores SIGINT, and so would every command that a test starts."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
