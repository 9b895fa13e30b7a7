"""What a model keeps of its training photos."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from sklearn.preprocessing import normalize

from tests.trainer.scenes import scenes_job
from trainer.confidence.claims import Claims
from trainer.confidence.training_photos import summarise


def test_only_peoples_photos_say_what_is_familiar(tmp_path):
    job = scenes_job(tmp_path)
    people, taught = job.train[:40], [replace(each, is_taught=True) for each in job.train[40:]]
    job = replace(job, train=people + taught)
    servable = SimpleNamespace(model=SimpleNamespace(tokenizer=job.model.load_tokenizer(job.spec)))
    claims = Claims(job.train, [], job.facts)
    known, _ = summarise(job, SimpleNamespace(tuned_encoder=None), servable, claims)
    expected = normalize(job.features.vectors([each.hash for each in people])).mean(0)
    np.testing.assert_allclose(known.mean, expected, atol=1e-6)
