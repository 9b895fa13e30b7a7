"""Real photos, real pretrained weights, and captions in other scripts."""

import json
import random
import shutil

import pytest

from captions.synthetic import draw_scene
from tests.captions.photos.edits import EDITS, edited
from tests.needs import shared_data
from tests.runs import run, showtell
from tests.trainer.encoders.synthetic_weights import write_synthetic_weights
from trainer.stored import card


def slice_of_flickr8k(data, **counts):
    """Its first `dev` photos are replaced by edited copies of training photos."""
    flickr = shared_data("flickr8k")
    (data / "Flicker8k_Dataset").mkdir(parents=True)
    names = set()
    for split, count in counts.items():
        chosen = (flickr / f"Flickr_8k.{split}Images.txt").read_text().split()[::10][:count]
        (data / f"Flickr_8k.{split}Images.txt").write_text("\n".join(chosen))
        names.update(chosen)
    for name in names:
        shutil.copy(flickr / "Flicker8k_Dataset" / name, data / "Flicker8k_Dataset")
    lines = (flickr / "Flickr8k.token.txt").read_text().splitlines(keepends=True)
    (data / "Flickr8k.token.txt").write_text("".join(x for x in lines if x.split("#")[0] in names))
    train, dev = ((data / f"Flickr_8k.{s}Images.txt").read_text().split() for s in ("train", "dev"))
    photos, draw = data / "Flicker8k_Dataset", random.Random(0)
    for original, name, edit in zip(train, dev, EDITS.values(), strict=False):
        (photos / name).write_bytes(edited((photos / original).read_bytes(), edit, draw))
    return data


def test_a_few_photos_of_flickr8k_through_resnet18_without_their_edited_copies(tmp_path):
    data = slice_of_flickr8k(tmp_path / "flickr8k", train=40, dev=15, test=5)
    result = run(data, tmp_path / "home", "encoder.name=resnet18", "train.max_steps=5")
    assert result["data"]["splits"]["train"] == {"images": 40, "captions": 200}
    assert result["scores"]["eval"]["images"] == 15 - len(EDITS)
    assert {"dog", "man"} <= set(card.vocabulary(result["model"]))
    assert (result["outcome"], result["pushed"]) == ("rejected", None)


@pytest.mark.long
def test_a_slice_of_flickr8k_through_resnet18_is_good_enough_to_serve(tmp_path):
    data = slice_of_flickr8k(tmp_path / "flickr8k", train=500, dev=100, test=10)
    settings = ["encoder.name=resnet18", "vocabulary.min_count=3", "decoder.dropout=0.3"]
    result = run(data, tmp_path / "home", *settings, "search.word_bonus=0.4", "gate.min_bleu4=7")
    assert result["blessed"], result["reasons"]
    assert result["scores"]["eval"]["images"] == 100 - len(EDITS)
    assert (result["promise"], result["confidence"]["reason"]) == (None, "needs an audit")


@pytest.mark.long
def test_the_paper_preset_runs_on_a_slice_of_coco_for_a_few_steps(tmp_path):
    coco, data = shared_data("coco"), tmp_path / "coco"
    (data / "annotations").mkdir(parents=True)
    for split, count in {"train2017": 8, "val2017": 6}.items():
        whole = json.loads((coco / f"annotations/captions_{split}.json").read_text())
        images = {image["id"]: image for image in whole["images"][:count]}
        captions = [each for each in whole["annotations"] if each["image_id"] in images]
        part = {"images": list(images.values()), "annotations": captions}
        (data / f"annotations/captions_{split}.json").write_text(json.dumps(part))
        (data / split).mkdir()
        for image in images.values():
            shutil.copy(coco / split / image["file_name"], data / split)

    write_synthetic_weights("inception_v3", tmp_path / "weights")
    settings = [
        f"encoder.weights={tmp_path / 'weights'}",
        "train.max_steps=2",
        "train.phases.0.max_steps=1",
        "train.phases.0.batch_size=2",
    ]
    arguments = ["--config", "paper", "--data", data, "--home", tmp_path / "home"]
    outcome = showtell("run", *arguments, *(f"--set={one}" for one in settings), "--json")
    assert outcome.status == 0, outcome.err
    splits = outcome.json["data"]["splits"]
    assert splits["train"] == {"images": 8, "captions": 40}
    assert splits["eval"]["images"] + splits["test"]["images"] == 6
    assert not outcome.json["blessed"]


@pytest.mark.long
def test_any_script_and_kept_case_come_back_as_written_with_no_splits_given(tmp_path):
    wording = {
        "circle": "iPhone 15 Pro, 6.1-inch (Café)",
        "square": "桌子上有一只黑色的猫。",
        "triangle": "एक कुत्ता घास पर दौड़ रहा है।",
    }
    single = [scene for scene in map(draw_scene, range(600)) if len(scene.objects) == 1]
    data = tmp_path / "data"
    data.mkdir()
    for number, scene in enumerate(single):
        (data / f"{number}.jpg").write_bytes(scene.jpeg)
        (data / f"{number}.txt").write_text(wording[scene.objects[0].shape], encoding="utf-8")
    settings = ["vocabulary.keep_case=true", "data.test_share=0", "train.epochs=40"]
    result = run(data, tmp_path / "home", *settings, "gate.metric=cider", "decoder.name=attention")
    assert result["pushed"] and result["scores"]["test"] is None
    assert "iPhone" in card.vocabulary(result["pushed"])
    captions = json.loads(showtell("caption", data, "--home", tmp_path / "home", "--json").out)
    assert {row["caption"] for row in captions} == set(wording.values())
