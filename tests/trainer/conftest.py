import os

import pytest
import tensorflow as tf

from tests.trainer.calibrations import for_the_surer_half
from tests.trainer.scenes import scenes_job, vary
from trainer.captioners.served import ServedModel
from trainer.confidence import calibration
from trainer.export.saved_model import export
from trainer.export.signatures import Signatures
from trainer.settings import SearchSettings
from trainer.training.run import train


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    return scenes_job(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="session")
def trained(job):
    train(job)
    return job


@pytest.fixture(scope="session")
def exported(trained):
    folder = trained.checkpoints.with_name("model")
    export(trained, SearchSettings(), folder, {"data": {"name": "scenes"}})
    return folder


@pytest.fixture(scope="session")
def uncalibrated(exported):
    return ServedModel(exported)


@pytest.fixture(scope="session")
def measured(uncalibrated, job):
    """Its rows for the `eval` photos."""
    photos = job.photos.read(record.hash for record in job.eval)
    return uncalibrated.measure({"image": photos}, [{}] * len(photos))


@pytest.fixture(scope="session")
def calibrated(exported, measured):
    folder = exported.with_name("calibrated")
    calibration.write(exported, for_the_surer_half(measured), folder)
    return folder


@pytest.fixture(scope="session")
def served(calibrated):
    return ServedModel(calibrated)


@pytest.fixture
def no_graph(monkeypatch):
    """For tests that read only what lies beside the graph, which takes most of an export's time."""

    def save(root, folder, *_):
        os.makedirs(os.path.join(folder, "assets"))

    monkeypatch.setattr(tf.saved_model, "save", save)
    for traces in ("measured", "without_strings"):
        monkeypatch.setattr(Signatures, traces, lambda self: {})


@pytest.fixture(scope="session")
def attending(job):
    job = vary(job, decoder={"name": "attention"}, epochs=10, validate_every=10)
    train(job)
    folder = job.checkpoints.with_name("attention-model")
    export(job, SearchSettings(), folder, {})
    return folder
