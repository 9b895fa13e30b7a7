"""SigLIP 2 as the Checker's network: its files, and its two towers."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from sklearn.preprocessing import normalize

from captions.errors import InputError, ShowtellError
from tests import needs
from tests.trainer.pretrained.tiny import spec_of
from trainer.encoders import hub, pixels
from trainer.model.backbone import CHECKER_FILE
from trainer.model.family import family
from trainer.pretrained import contrastive
from trainer.pretrained.files import checker_files
from trainer.pretrained.weights import LoadedWeights


def backbone_of(folder, **settings):
    spec = spec_of(folder, **settings)
    return family(spec.backbone.model).with_checker(spec.backbone, spec.settings)


def test_it_has_its_own_feature_store_and_leaves_the_checkpoints_key_alone(tiny_smolvlm):
    checked, plain = backbone_of(tiny_smolvlm), backbone_of(tiny_smolvlm, checker=False)
    assert checked.checker and not plain.checker
    assert checked.store_key != plain.store_key == plain.feature_key == checked.feature_key


def test_a_folder_without_it_still_works_and_half_of_it_is_refused(tiny_smolvlm, tmp_path):
    folder = shutil.copytree(tiny_smolvlm, tmp_path / "weights")
    (folder / "checker" / "tokenizer.json").unlink()
    with pytest.raises(InputError, match="checker/tokenizer.json: No such file"):
        backbone_of(folder)
    shutil.rmtree(folder / "checker")
    assert backbone_of(folder).checker is None


def test_a_home_keeps_only_the_photo_tower_and_makes_a_damaged_one_again(tiny_smolvlm, tmp_path):
    published = backbone_of(tiny_smolvlm)
    copy = Path(published.copied_to(tmp_path).checker.path)
    content = copy.read_bytes()
    assert copy == tmp_path / CHECKER_FILE and b"text_model" not in content
    copy.write_bytes(content[:-1] + b"?")
    published.copied_to(tmp_path)
    assert copy.read_bytes() == content


def test_the_published_towers_match_real_photos_with_their_words():
    folder = needs.shared_data("shoes") / "photos"
    photos = {"brown shoe": 34634, "grey sandal": 43959, "pink flip flop": 3618}
    try:
        path, _ = map(hub.fetch, checker_files("smolvlm-256m"))
    except ShowtellError as error:
        needs.unavailable(str(error))
    files = [(folder / f"{name}.jpg").read_bytes() for name in photos.values()]
    encode = contrastive.photo_tower(path, LoadedWeights(path, "float32"), 512)
    seen = encode(pixels.decode(tf.constant(files), 512, "lanczos3"))
    cosines = normalize(seen) @ normalize(contrastive.text_vectors(path, list(photos))).T
    assert cosines.argmax(0).tolist() == cosines.argmax(1).tolist() == [0, 1, 2]
    assert np.diag(cosines).min() > 0.1
