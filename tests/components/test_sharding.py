from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from captions.errors import ShowtellError
from captions.photos.survey import Checked, inspect
from captions.readers.dataset import Photo
from captions.storage.files import LocalFiles
from captions.synthetic import draw_scene
from components import example_gen, image_encoder
from trainer.data.records import PhotoShards, Record, read_records, write_shard


def members(count, size):
    return [Checked(Photo(str(n), "", ("a",), None, {}), "", size, "train") for n in range(count)]


@pytest.mark.parametrize(
    "count, size, shards", [(1, 10**9, 1), (100, 1000, 1), (5000, 1000, 3), (1000, 160_000, 3)]
)
def test_the_number_of_shards_follows_the_data(count, size, shards):
    plan = example_gen.plan_shards(members(count, size), seed=0)
    assert list(plan) == [f"data-{n:05}-of-{shards:05}.tfrecord" for n in range(shards)]
    assert sorted(int(one.photo.id) for shard in plan.values() for one in shard) == [*range(count)]


def test_the_order_depends_on_the_seed_alone():
    photos = members(50, 1)
    assert example_gen.plan_shards(photos, 0) == example_gen.plan_shards(photos[::-1], 0)
    assert example_gen.plan_shards(photos, 0) != example_gen.plan_shards(photos, 1)


def test_a_shard_reads_one_stretch_of_a_container_and_is_shuffled():
    photos = [
        Checked(Photo(str(n), f"a.tar::{n}+1/{n}.jpg", ("a",)), "", 10**6, "train")
        for n in range(120)
    ]
    shards = [[int(one.photo.id) for one in s] for s in example_gen.plan_shards(photos, 0).values()]
    assert list(map(sorted, shards)) == [[*range(60)], [*range(60, 120)]] != shards


def test_a_photo_replaced_between_the_two_passes_is_noticed(tmp_path):
    path = tmp_path / "a.jpg"
    path.write_bytes(draw_scene(1).jpeg)
    checked = inspect(Photo("a", str(path), ("a",), "train", {}), LocalFiles())
    path.write_bytes(draw_scene(2).jpeg)
    with pytest.raises(ShowtellError, match="a.jpg changed"):
        example_gen._write_shards([checked], False, tmp_path / "photos", tmp_path / "captions")
    assert list(tmp_path.iterdir()) == [path]


def test_records_come_back_whole_in_order_and_by_hash(tmp_path):
    records = [
        Record(f"é{n}", f"hash{n}", ["Two\nlines"], [["two", "lines"]], {"k": "猫"}, b"x" * n * 99)
        for n in range(1, 6)
    ]
    write_shard(tmp_path / "shard", records)
    assert list(read_records([tmp_path / "shard"])) == records
    found = PhotoShards([tmp_path / "shard"]).read(["hash4", "hash1"])
    assert found == [records[3].image, records[0].image]


@given(st.lists(st.integers(0, 300), max_size=6))
def test_new_photos_fill_whole_jobs_however_they_are_scattered(sizes):
    wanted = {f"{shard}/{n}": Path(str(shard)) for shard, s in enumerate(sizes) for n in range(s)}
    jobs = image_encoder.plan_jobs(wanted, size=image_encoder.PHOTOS_PER_JOB)
    assert [planned for job in jobs for planned in job.shards.items()] == list(wanted.items())
    assert all(len(job.shards) == image_encoder.PHOTOS_PER_JOB for job in jobs[:-1])
