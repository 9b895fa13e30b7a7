import hashlib
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from captions.errors import ShowtellError
from captions.storage import atomic, safe_json
from trainer.data.features import FeatureStore, keep_only, record_chunks
from trainer.stored import manifest, migration

HASHES = [hashlib.sha256(bytes([number])).hexdigest() for number in range(40)]
VECTORS = np.random.default_rng(0).normal(size=(40, 6)).astype(np.float32)
GRIDS = np.random.default_rng(1).normal(size=(40, 4, 5)).astype(np.float16)
GRIDS[::2] = GRIDS[::2].clip(0)  # every other row is sparse


def add(folder, rows, exact=True, grid_size=2, shift=0):
    grids = None if grid_size is None else GRIDS[rows]
    FeatureStore(folder, grid_size).add(HASHES[rows], VECTORS[rows] + shift, grids, exact)


def assert_holds(store, numbers):
    hashes = [HASHES[number] for number in numbers]
    np.testing.assert_array_equal(store.vectors(hashes), VECTORS[numbers])
    np.testing.assert_array_equal(store.grids(hashes), GRIDS[numbers])


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_rows_come_back_in_the_order_asked(tmp_path):
    add(tmp_path, slice(0, 10))
    add(tmp_path, slice(10, 20))
    store = pickle.loads(pickle.dumps(FeatureStore(tmp_path, 2)))
    assert len(store) == 20
    assert_holds(store, [19, 0, 3, 19, 10])
    assert store.vectors([]).shape == (0, 6)
    assert (store.vectors(HASHES[:1]).dtype, store.grids(HASHES[:1]).dtype) == ("f4", "f2")


@given(arrays(np.uint16, st.tuples(st.just(1), st.integers(1, 9), st.integers(1, 9))))
def test_every_bit_of_a_grid_survives(tmp_path_factory, bits):
    store = FeatureStore(tmp_path_factory.mktemp("store"), 3)
    store.add(HASHES[:1], VECTORS[:1], bits.view(np.float16), exact=True)
    np.testing.assert_array_equal(store.grids(HASHES[:1]).view(np.uint16), bits)


def test_exact_rows_serve_any_request_and_win(tmp_path):
    add(tmp_path, slice(0, 20), exact=False, shift=1)
    for start in range(10):
        add(tmp_path, slice(start, start + 1))
    store = FeatureStore(tmp_path, 2)
    assert store.missing(HASHES[:22] * 2, exact=False) == HASHES[20:22]
    assert store.missing(HASHES[:22], exact=True) == HASHES[10:22]
    assert_holds(store, list(range(10)))


def test_a_grid_serves_its_own_size_and_requests_for_none(tmp_path):
    add(tmp_path, slice(0, 2))
    add(tmp_path, slice(2, 4), grid_size=None)
    lacking = {
        size: FeatureStore(tmp_path, size).missing(HASHES[:4], True) for size in (None, 2, 3)
    }
    assert lacking == {None: [], 2: HASHES[2:4], 3: HASHES[:4]}


def test_a_retried_bundle_stores_nothing_twice(tmp_path):
    add(tmp_path, slice(0, 5))
    before = size_of(tmp_path)
    add(tmp_path, slice(0, 5))
    assert size_of(tmp_path) == before


def test_many_writers_and_readers_hold_no_descriptors(tmp_path):
    store = FeatureStore(tmp_path, 2)
    descriptors = psutil.Process().num_fds()

    def write_then_read(number):
        add(tmp_path, slice(number, number + 1))
        assert_holds(store, [number])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write_then_read, range(40)))
    assert len(store) == 40
    assert psutil.Process().num_fds() <= descriptors


@pytest.mark.parametrize("length", [0, 5, 100, -1])
def test_a_cut_chunk_is_reported_and_encoded_again(tmp_path, caplog, length):
    add(tmp_path, slice(0, 5))
    (chunk,) = tmp_path.iterdir()
    chunk.write_bytes(chunk.read_bytes()[:length])
    store = FeatureStore(tmp_path, 2)
    assert store.missing(HASHES[:5], exact=False) == HASHES[:5]
    assert chunk.name in caplog.text
    with pytest.raises(ShowtellError, match="lacks the features of 1 photo"):
        store.vectors(HASHES[:1])
    add(tmp_path, slice(0, 5))
    assert_holds(store, [0, 4])


@pytest.mark.parametrize(
    "hashes, grids", [(["abc"], GRIDS[:1]), (HASHES[:2], GRIDS[:2]), (HASHES[:1], None)]
)
def test_rows_that_do_not_fit_are_refused(tmp_path, hashes, grids):
    with pytest.raises(ValueError):
        FeatureStore(tmp_path, 2).add(hashes, VECTORS[:1], grids, exact=True)
    assert size_of(tmp_path) == 0


def test_all_of_coco_fits_25_gb_even_if_only_a_fifth_of_each_grid_is_zero(tmp_path):
    grids = np.random.default_rng(0).uniform(-0.2, 0.8, (4, 49, 2048)).clip(0)
    FeatureStore(tmp_path, 7).add(HASHES[:4], grids.mean(axis=1), grids, exact=True)
    assert size_of(tmp_path) / 4 * 123_287 < 25e9


def test_pruning_keeps_what_is_wanted_and_says_what_it_frees(tmp_path):
    for start in (0, 10, 20):
        add(tmp_path, slice(start, start + 10))
    (tmp_path / f"{atomic.STAGING_PREFIX}0123456789ab.safetensors").write_bytes(b"half")
    store, before = FeatureStore(tmp_path, 2), size_of(tmp_path)
    promised = keep_only(tmp_path, HASHES[:13].__contains__, dry_run=True)
    assert size_of(tmp_path) == before
    assert keep_only(tmp_path, HASHES[:13].__contains__, dry_run=False) == promised
    assert (before - size_of(tmp_path), len(list(tmp_path.iterdir()))) == (promised, 2)
    store.refresh()
    assert store.missing(HASHES, exact=True) == HASHES[13:]
    assert_holds(store, list(range(13)))


def test_pruning_that_was_killed_loses_nothing_and_can_be_finished(tmp_path):
    add(tmp_path, slice(0, 10))
    (original,) = tmp_path.iterdir()
    data = original.read_bytes()
    keep_only(tmp_path, HASHES[:3].__contains__, dry_run=False)
    original.write_bytes(data)  # as if killed between writing the smaller chunk and deleting this
    assert_holds(FeatureStore(tmp_path, 2), [0, 1, 2])
    assert keep_only(tmp_path, HASHES[:3].__contains__, dry_run=False) == len(data)
    assert len(FeatureStore(tmp_path, 2)) == 3


def test_a_changed_chunk_is_deleted_even_if_one_copy_of_the_manifest_is_lost(tmp_path, said):
    add(tmp_path, slice(0, 5))
    (chunk,) = tmp_path.iterdir()
    before = manifest.verify_features(tmp_path)
    record_chunks(tmp_path)
    assert manifest.verify_features(tmp_path) == before
    chunk.write_bytes(chunk.read_bytes()[:-1] + b"!")
    (tmp_path / "manifest.json").write_text("{")
    assert manifest.verify_features(tmp_path) != before
    assert f"{chunk} has changed" in said() and not chunk.exists()


def test_the_photos_that_release_0_3_encoded_again_still_name_its_checkpoints(tmp_path):
    safe_json.write(tmp_path / "manifest.json", {"id": "a", "chunks": {}, "dropped": HASHES[:3]})
    add(tmp_path, slice(0, 5))
    record_chunks(tmp_path)
    assert migration.checkpoint_facts(tmp_path, HASHES[1:]) == [sorted(HASHES[1:3])]
    assert migration.checkpoint_facts(tmp_path, HASHES[3:]) == []
