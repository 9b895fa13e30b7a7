"""The gate's comparison of scored captions with those of the serving signature."""

from types import SimpleNamespace

import numpy as np
import pytest

from components.gate import predictions
from trainer.data.features import FeatureStore
from trainer.request import Request

HASHES = ["a" * 64, "b" * 64]
VECTORS = np.eye(2, 4, dtype=np.float32)


@pytest.mark.parametrize(
    ("cpu_precision", "from_exact", "expected"),
    [
        ("bfloat16", "served", ["scored", "served"]),
        ("bfloat16", "scored", ["served", "served"]),  # the signature is broken after its encoder
        (None, "served", ["served", "served"]),
    ],
)
def test_only_rounding_excuses_another_caption(
    tmp_path, monkeypatch, cpu_precision, from_exact, expected
):
    """The first photo's stored features are off by 5%, and the second photo's by 30%."""
    store = FeatureStore(tmp_path / "features", None)
    store.add(HASHES, VECTORS * np.float32([[1.05], [1.3]]), None, exact=False)
    encoded = SimpleNamespace(
        store=store,
        backbone=SimpleNamespace(grid_size=None),
        photos=lambda split: SimpleNamespace(read=lambda hashes: [0, 1]),
    )
    served = SimpleNamespace(
        as_served=lambda requests: ["served"] * len(requests),
        measure=lambda features, contexts: [{"caption": from_exact}],
        features=lambda photos: {"vector": VECTORS[photos]},
    )
    about = SimpleNamespace(cpu_precision=cpu_precision, features=True, uncalibrated_id="model")
    monkeypatch.setattr(predictions.card, "read_card", lambda model: about)
    monkeypatch.setattr(predictions, "load", lambda model: SimpleNamespace(first=served))
    requests = [Request(each) for each in HASHES]
    assert predictions.as_served(tmp_path, requests, ["scored"] * 2, encoded, tmp_path) == expected
