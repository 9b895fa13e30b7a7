import hashlib
import json
from types import SimpleNamespace

import numpy as np
import pytest

from captions.errors import InputError
from captions.evidence import promise
from components.artifacts import layout
from components.gate import neighbours
from components.gate.held_out import HeldOut
from trainer.data.features import FeatureStore
from trainer.data.records import Record


def records(numbers):
    return [
        Record(str(n), hashlib.sha256(b"%d" % n).hexdigest(), [f"photo {n}"], []) for n in numbers
    ]


def held_out(folder, train, eval, copies=(), edited=(), products=()):
    files = {
        name: [sorted(record.hash for record in records(group)) for group in groups]
        for name, groups in ((layout.COPIES, copies), (layout.GROUPS, products))
    }
    splits = {"train": records(train), "eval": records(eval)}
    originals = dict([record.hash for record in records(pair)] for pair in edited)
    (folder / layout.EDITED_COPIES).write_text(json.dumps(originals))
    captions = SimpleNamespace(read=files.get, records=splits.get)
    return HeldOut(SimpleNamespace(folder=folder, captions=captions))


def parts(photos):
    """The photos that choose, that calibrate and that are scored."""
    found = (photos.selection, photos.calibrating, photos.scored)
    return [{int(record.id) for record in part(photos.fair)} for part in found]


@pytest.mark.parametrize("count", [2, 32, 150, 399, 400])
def test_no_photo_both_chooses_and_calibrates(tmp_path, count):
    selection, calibrating, scored = parts(held_out(tmp_path, [-1], range(count)))
    assert selection | calibrating == set(range(count)) and not selection & calibrating
    assert len(selection) == max(count // 3, 1)
    assert scored == (calibrating if count >= 400 else selection | calibrating)


def test_nearly_every_photo_keeps_its_part_as_eval_grows(tmp_path):
    before, after = (parts(held_out(tmp_path, [-1], range(count))) for count in (300, 600))
    assert len(before[0] - after[0]) + len(before[1] - after[1]) < 15


def test_a_group_shares_a_part_and_calibrates_once(tmp_path):
    products = [range(n, n + 4) for n in range(0, 120, 4)]
    photos = held_out(tmp_path, [-1], range(120), [(3, 4)], products=[(-1, 119), *products])
    selection, calibrating, scored = parts(photos)
    assert scored == set(range(116))  # the last product has a training photo
    for group in (range(8), *products[2:-1]):  # a copy joins the first two products
        counts = len(selection.intersection(group)), len(calibrating.intersection(group))
        assert counts in ((len(group), 0), (0, 1))


def test_five_views_of_each_product_earn_few_false_promises(tmp_path):
    """A model that is 88% right gets every view of a product right, or none."""
    products = [range(n, n + 5) for n in range(0, 390, 5)]
    photos = held_out(tmp_path, [-1], range(390), products=products)
    teams = np.random.default_rng(0).random((1000, len(products))) < 0.88

    def false_promises(numbers):
        of = [number // 5 for number in sorted(numbers)]
        return np.mean([bool(promise.certify(of, team[of].tolist(), 0.9)) for team in teams])

    assert false_promises(parts(photos)[1]) <= promise.RISK < false_promises(range(390))


def test_an_edited_copy_of_a_training_photo_judges_nothing_and_nor_do_its_own_copies(tmp_path):
    photos = held_out(tmp_path, [-1, -2], range(5), copies=[(0, 1)], edited=[(1, -1), (4, -2)])
    assert parts(photos)[2] == {2, 3}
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
