import io
import json
import math
import re
from collections import Counter

from PIL import Image

from captions.photos.normalise import normalise
from captions.synthetic import COLOURS, SIZE, draw_scene, split_of, write_scenes

SCENES = [draw_scene(index) for index in range(120)]


def rows(folder):
    return [json.loads(line) for line in (folder / "metadata.jsonl").read_text().splitlines()]


def test_a_scene_depends_on_its_index_and_seed_alone():
    assert draw_scene(7) == SCENES[7]
    assert draw_scene(7, seed=1).objects != SCENES[7].objects
    assert len({scene.jpeg for scene in SCENES}) == len(SCENES)
    assert normalise(SCENES[0].jpeg) == SCENES[0].jpeg


def test_objects_are_drawn_where_and_as_they_are_described():
    for scene in SCENES:
        picture = Image.open(io.BytesIO(scene.jpeg))
        for item in scene.objects:
            x, y = (fraction * SIZE for fraction in item.centre)
            assert math.dist(picture.getpixel((x, y)), COLOURS[item.colour]) < 40
            # Only a square fills its upper corner, and only a triangle leaves its shoulder empty.
            corner, shoulder = (
                picture.getpixel((x - 7.5, y - 7.5)),
                picture.getpixel((x - 5, y - 5)),
            )
            if item.shape != "circle":
                assert (max(corner) > 110) == (item.shape == "square")
            assert (max(shoulder) > 110) == (item.shape != "triangle")


def test_captions_differ_and_are_true():
    for scene in SCENES:
        assert len(set(scene.captions)) == 5 and set(scene.captions) <= set(scene.every_caption)
        sides = {str(item): item.side for item in scene.objects}
        for caption in scene.every_caption:
            named = re.findall(rf"((?:{'|'.join(COLOURS)}) \w+)(?: \w+ the (left|right))?", caption)
            assert {name for name, _ in named} == set(sides)
            assert all(side in ("", sides[name]) for name, side in named)


def test_splits_are_70_15_15():
    assert Counter(map(split_of, range(100))) == {"train": 70, "eval": 15, "test": 15}


def test_writing_again_touches_nothing(tmp_path):
    write_scenes(tmp_path, 5)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    write_scenes(tmp_path, 5)
    write_scenes(tmp_path, 2)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()} == before


def test_a_folder_grows_into_what_one_call_writes(tmp_path):
    write_scenes(tmp_path / "grown", 3)
    write_scenes(tmp_path / "grown", 5, start=3)
    write_scenes(tmp_path / "whole", 8)
    assert rows(tmp_path / "grown") == rows(tmp_path / "whole")
    for index, row in enumerate(rows(tmp_path / "grown")):
        assert (tmp_path / "grown" / row["file_name"]).read_bytes() == SCENES[index].jpeg
        scene, split = SCENES[index], split_of(index)
        assert row["caption"] == (scene.captions if split == "train" else scene.every_caption)
        assert row["split"] == split
    assert {row["split"] for row in rows(tmp_path / "grown")} > {"train"}


def test_a_held_out_scene_that_an_earlier_release_listed_stays_as_it_is(tmp_path):
    write_scenes(tmp_path, 20)
    earlier = [row | {"caption": row["caption"][:5]} for row in rows(tmp_path)]
    assert earlier != rows(tmp_path)
    (tmp_path / "metadata.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in earlier))
    write_scenes(tmp_path, 20)
    assert rows(tmp_path) == earlier


def test_splits_can_be_left_to_the_pipeline(tmp_path):
    write_scenes(tmp_path, 1, with_splits=False)
    assert set(rows(tmp_path)[0]) == {"file_name", "caption", "shapes"}
