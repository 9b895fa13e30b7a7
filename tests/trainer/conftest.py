import pytest

from tests.trainer.scenes import scenes_job, vary
from trainer.export.saved_model import export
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
def attending(job):
    job = vary(job, decoder={"name": "attention"}, epochs=10, validate_every=10)
    train(job)
    folder = job.checkpoints.with_name("attention-model")
    export(job, SearchSettings(), folder, {})
    return folder
