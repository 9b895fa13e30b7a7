import io
import json
import random

import pytest
from PIL import Image, ImageDraw, ImageFilter

from captions.evidence import verdicts
from captions.photos import copies, placement, survey
from captions.photos.identity import PhotoIds, content_hash
from captions.settings import DataSettings, VocabularySettings
from captions.storage.files import LocalFiles
from captions.synthetic import draw_scene

SAVED_AGAIN = [(1, 92), (1, 40), (0.5, 75), (1.4, 85)]  # scale and JPEG quality


def jpeg(image, scale=1, quality=92):
    size, file = (round(image.width * scale), round(image.height * scale)), io.BytesIO()
    image.resize(size).save(file, "JPEG", quality=quality)
    return file.getvalue()


def photo(number):
    blobs = Image.frombytes("RGB", (8, 6), random.Random(number).randbytes(8 * 6 * 3))
    return blobs.resize((256, 192), Image.Resampling.BICUBIC).filter(ImageFilter.SHARPEN)


def product(number):
    """One bottle on white, in one of three colours, with its number on the label."""
    image = Image.new("RGB", (400, 400), "white")
    draw = ImageDraw.Draw(image)
    draw.rounded_rectangle((130, 90, 270, 330), 20, ["navy", "darkgreen", "maroon"][number % 3])
    draw.rectangle((150, 170, 250, 250), "white")
    draw.text((155, 185), f"{number // 3:03}", "black", font_size=48)
    return image


def grouped(photos):
    return copies.groups({key: copies.fingerprint(data) for key, data in photos.items()})


def write(folder, photos, splits=None):
    folder.mkdir(exist_ok=True)
    rows = []
    for name, data in photos.items():
        (folder / f"{name}.jpg").write_bytes(data)
        split = {"split": splits[name]} if splits else {}
        rows.append(json.dumps({"file_name": f"{name}.jpg", "caption": f"photo {name}", **split}))
    (folder / "metadata.jsonl").write_text("\n".join(rows))
    for stale in {path.stem for path in folder.glob("*.jpg")} - set(photos):
        (folder / f"{stale}.jpg").unlink()
    return DataSettings(path=str(folder), eval_share=0.25)


def check(data, ids=None, reviewed=()):
    found = survey.check(data, VocabularySettings(), LocalFiles(), ids, reviewed)
    return found, {one.photo.id: one for split in found.splits.values() for one in split}


def four_times(count, make=photo):
    return {
        f"{n}-{copy}": jpeg(make(n), *how)
        for n in range(count)
        for copy, how in enumerate(SAVED_AGAIN)
    }


@pytest.mark.parametrize("make", [photo, product])
def test_copies_are_grouped_and_nothing_else_is(make):
    expected = [[f"{n}-{copy}" for copy in range(4)] for n in range(30)]
    assert sorted(grouped(four_times(30, make))) == sorted(expected)


def test_synthetic_scenes_are_not_copies():
    assert grouped({str(n): draw_scene(n).jpeg for n in range(1500)}) == []


def test_thumbnails_saved_again_at_their_own_size_are_copies():
    scenes = [draw_scene(n).jpeg for n in range(100)]
    again = [jpeg(Image.open(io.BytesIO(scene)), quality=70) for scene in scenes]
    assert len(grouped({str(n): data for n, data in enumerate(scenes + again)})) >= 95


def test_a_crowd_of_equal_hashes_takes_linear_work(monkeypatch):
    compared, real = [], copies._are_copies
    monkeypatch.setattr(copies, "_are_copies", lambda a, b: compared.append(len(a)) or real(a, b))
    same = copies.fingerprint(jpeg(product(0)))
    assert [len(group) for group in copies.groups({str(n): same for n in range(1000)})] == [1000]
    assert sum(compared) <= 16 * 1000


def test_a_group_has_one_split_and_eval_keeps_its_share(tmp_path):
    found, photos = check(write(tmp_path, four_times(60)))
    assert all(len({photos[f"{n}-{copy}"].split for copy in range(4)}) == 1 for n in range(60))
    assert 0.12 < len(found.splits["eval"]) / 240 < 0.4
    assert len(found.duplicates()) == 60
    assert not any(each["identical"] or each["across_splits"] for each in found.duplicates())


def test_no_photo_changes_split_as_copies_come_and_go(tmp_path):
    everything, ids, splits = four_times(40), PhotoIds(), {}
    for copies_kept in ("0", "0123", "2"):
        data = write(tmp_path, {k: v for k, v in everything.items() if k[-1] in copies_kept})
        found, photos = check(data, ids)
        for name, one in photos.items():
            earlier = splits.setdefault(name[:-2], one.split)
            assert one.split == earlier or (copies_kept == "2" and earlier != "train")
        trained = ids.trained | {one.hash for one in found.splits["train"]}
        ids = PhotoIds(trained=trained, placed=placement.to_remember(photos.values(), ids, data))
    assert set(splits.values()) == {"train", "eval", "test"}


def test_what_release_0_1_trained_on_stays_in_train(tmp_path):
    data = write(tmp_path, four_times(30))
    _, fresh = check(data)
    drawn = {name: survey.assign(one.photo, one.hash, data) for name, one in fresh.items()}
    trained = frozenset(fresh[name].hash for name in drawn if drawn[name] == "train")
    assert any(one.hash in trained and one.split == "eval" for one in fresh.values())
    _, photos = check(data, PhotoIds(trained=trained))
    assert {one.split for one in photos.values() if one.hash in trained} == {"train"}


def test_given_splits_stay_and_the_leak_is_named(tmp_path, said):
    photos = {"a": jpeg(photo(0)), "b": jpeg(photo(0), 0.5), "c": jpeg(photo(1))}
    _, placed = check(write(tmp_path, photos, {"a": "train", "b": "val", "c": "val"}))
    assert [placed[name].split for name in "abc"] == ["train", "eval", "eval"]
    assert "different splits: a = b" in said().replace("'", "")


def test_verdicts_change_training_and_a_models_words_are_never_references(tmp_path, said):
    photos = {name: jpeg(photo(n)) for n, name in enumerate("habcdefg")}
    given = {"a": "train", "b": "train", "c": "val", "d": "val", "h": "val"}
    data = write(tmp_path / "data", {name: photos[name] for name in given}, given)
    book = verdicts.Verdicts(tmp_path / "reviews")
    for name, image in photos.items():
        edit = name in "acegh"
        line = verdicts.Line(
            file_hash=content_hash(image),
            name=f"{name}.jpg",
            verdict="edit" if edit else "accept",
            caption="by a person" if edit else "by the model",
            model_caption=None if name == "h" else "by the model",
        )
        book.add(line, image)
    standing = verdicts.current(tmp_path / "reviews")
    standing[-1].path.write_bytes(photos["a"] + b"\0")
    found, placed = check(data, reviewed=standing)
    assert {
        name.split("/")[-1][0]: (one.split, one.photo.captions) for name, one in placed.items()
    } == {
        "a": ("train", ("by a person",)),
        "b": ("train", ("photo b", "by the model")),
        "c": ("eval", ("photo c",)),  # those words began as a draft
        "h": ("eval", ("photo h", "by a person")),
        "d": ("eval", ("photo d",)),
        "e": ("train", ("by a person",)),
        "f": ("train", ("by the model",)),
    }
    assert found.reviews == {
        "corrected": 2,
        "accepted": 2,
        "new_photos": 2,
        "corrected_references": 1,
        "unused": 3,
    }
    assert "2 corrected and 2 accepted" in said()
    assert ["changed since it was reviewed" in skip.reason for skip in found.skipped] == [True]

    for verdict in standing:
        verdict.path.unlink()
    found, _ = check(data, reviewed=standing)
    assert ["copy of the reviewed photo" in skip.reason for skip in found.skipped] == [True] * 3
    found.require_usable()  # the data is not to blame
