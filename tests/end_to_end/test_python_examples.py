"""docs/python.md, run as written."""

import importlib
import re
from pathlib import Path

import pandas
import pytest

import showtell
from showtell import api
from tests.needs import ROOT

PAGE = (ROOT / "docs/python.md").read_text(encoding="utf-8")
*INTERFACE, OWN_PIPELINE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_the_interface(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in INTERFACE:
        exec(example, names)
    result, choices = names["result"], names["choices"]
    assert result["outcome"] == "pushed" and Path(result["report"]).is_file()
    assert names["model"].card["model_id"] == result["model_id"]
    assert len(names["rows"]) == 400
    assert (choices["image_id"], choices["file"], len(choices["captions"])) == ("0", None, 3)
    assert names["same"] == pytest.approx(result["scores"]["test"])
    assert names["scores"]["cider"] == pytest.approx(names["same"]["cider"])

    products, captioned = names["products"], names["captioned"]
    pandas.testing.assert_frame_equal(captioned[products.columns], products)
    by_file = {row["file"]: (row["caption"], row["decision"]) for row in names["rows"]}
    expected = [by_file[file] for file in products["image"]]
    assert list(zip(captioned["caption"], captioned["decision"], strict=True)) == expected
    assert names["exported"]["rows"] == len(names["sheet"]) > 0
    assert (names["imported"]["corrected"], names["imported"]["problems"]) == (1, [])
    [corrected] = names["model"].caption(names["sheet"].loc[0, "file"])
    assert (corrected["caption"], corrected["source"]) == ("a shape on a plain ground", "person")


@pytest.mark.long
def test_the_components_under_the_stock_runner(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").symlink_to(scenes)
    exec(OWN_PIPELINE, {})
    assert api.load_model("mine/serving").evaluate(scenes, split="eval")["bleu4"] >= 40


def test_mistakes_raise_input_error(tmp_path):
    for mistake, sentence in [
        (lambda: api.run(settings={"train.epoch": 1}, home=tmp_path), "you mean train.epochs"),
        (lambda: api.run("", home=tmp_path), "path is empty"),
        (lambda: api.load_model(home=tmp_path), "No model has been pushed"),
        (lambda: api.score([{"caption": "a cat"}], tmp_path), "item 1 needs the form"),
    ]:
        with pytest.raises(api.InputError, match=sentence):
            mistake()


def test_every_public_name_exists():
    rows = PAGE.partition("## What is public")[2].splitlines()
    public = {found[0]: found[1:] for row in rows if (found := re.findall(r"`([\w.]+)`", row))}
    assert sorted(public["showtell"]) == sorted(showtell.__all__)
    for module, names in public.items():
        assert set(names) <= set(dir(importlib.import_module(module))), module
