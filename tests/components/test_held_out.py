import hashlib
import json
from types import SimpleNamespace

import numpy as np
import pytest

from captions.errors import InputError
from components.artifacts import layout
from components.gate import neighbours
from components.gate.held_out import HeldOut
from trainer.data.features import FeatureStore
from trainer.data.records import Record


def records(numbers):
    return [
        Record(str(n), hashlib.sha256(b"%d" % n).hexdigest(), [f"photo {n}"], []) for n in numbers
    ]


def held_out(folder, train, eval, copies=(), edited=()):
    groups = [sorted(record.hash for record in records(group)) for group in copies]
    (folder / layout.COPIES).write_text(json.dumps(groups))
    splits = {"train": records(train), "eval": records(eval)}
    originals = dict([record.hash for record in records(pair)] for pair in edited)
    (folder / layout.EDITED_COPIES).write_text(json.dumps(originals))
    captions = SimpleNamespace(folder=folder, records=splits.get)
    return HeldOut(SimpleNamespace(folder=folder, captions=captions))


def parts(photos):
    return [{int(r.id) for r in part} for part in (photos.choosing, photos.judging(photos.fair))]


def test_from_400_photos_on_none_both_chooses_and_judges(tmp_path):
    assert parts(held_out(tmp_path, [-1], range(399))) == [set(range(399))] * 2
    choosing, judging = parts(held_out(tmp_path, [-1], range(400)))
    assert choosing | judging == set(range(400)) and not choosing & judging
    assert 170 < len(judging) < 230
    later = parts(held_out(tmp_path, [-1], range(600)))
    assert choosing < later[0] and judging < later[1]


def test_copies_share_a_part_and_those_of_training_photos_have_none(tmp_path):
    pairs = [(n, n + 1) for n in range(2, 100, 2)]
    choosing, judging = parts(held_out(tmp_path, [-1], range(500), [(-1, 0, 1), *pairs]))
    assert choosing | judging == set(range(2, 500))
    assert all((a in judging) == (b in judging) for a, b in pairs)


def test_an_edited_copy_of_a_training_photo_judges_nothing_and_nor_do_its_own_copies(tmp_path):
    photos = held_out(tmp_path, [-1, -2], range(5), copies=[(0, 1)], edited=[(1, -1), (4, -2)])
    assert parts(photos) == [{2, 3}] * 2
    only_one = [record.hash for record in records([-2])]
    assert [record.id for record in photos.unseen(photos.eval, only_one)] == ["0", "1", "2", "3"]


def test_an_eval_split_of_nothing_but_copies_is_refused(tmp_path):
    with pytest.raises(InputError, match="near-duplicates"):
        held_out(tmp_path, [0], [1], [(0, 1)])


def test_the_nearest_neighbour_takes_the_nearest_training_photos_caption(tmp_path, monkeypatch):
    monkeypatch.setattr(neighbours, "_PHOTOS_AT_ONCE", 7)
    draw, photos = np.random.RandomState(0), records(range(23))
    vectors = 5 + draw.randn(20, 16)
    store = FeatureStore(tmp_path, None)
    near = vectors[[17, 2, 9]] + 0.1 * draw.randn(3, 16)
    store.add([r.hash for r in photos], np.concatenate([vectors, near]), None, True)
    found = neighbours.nearest_captions(photos[20:], photos[:20], store)
    assert found == ["photo 17", "photo 2", "photo 9"]
