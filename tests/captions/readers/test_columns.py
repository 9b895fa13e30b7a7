import csv

import pytest

from captions.photos.identity import PhotoIds
from captions.readers.splits import with_eval_share
from captions.records import Photo
from captions.settings import DataSettings
from captions.synthetic import draw_scene
from tests.runs import showtell, showtell_process


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    with (folder / "products.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["image", "caption", "brand", "usage", "page", "notes"])
        for n in range(160):
            (folder / f"{n}.jpg").write_bytes(draw_scene(n).jpeg)
            brand, title = f"Mark{n % 7}", f"Mark{n % 7}'s shoe {n}"
            rows.writerow([f"{n}.jpg", title, brand * (n > 15), "daily", f"Buy {title}", "é" * 101])
    return folder


def test_check_finds_the_columns_in_the_captions_and_turns_none_on(shop):
    found = showtell("check", shop, "--json").json
    assert found["columns_in_captions"] == {"brand": 0.9, "usage": 0, "page": 0, "notes": 0}
    assert found["suggested_settings"] == {} and found["context_to_try"] == ["brand"]
    assert "data.context=" in showtell("check", shop).out


def test_check_warns_of_a_fact_that_the_captions_do_not_state(shop):
    check = ["check", shop, "--set", "data.facts=[brand,usage]"]
    warned = showtell_process(*check).err
    assert "100% of the captions do not state their row's usage" in warned
    assert "row's brand" not in warned
    assert "usage" not in showtell_process(*check, "--set", "data.equal_values=[[daily,shoe]]").err


@pytest.mark.parametrize(
    "setting, words",
    [
        ("data.context=[brnad]", "column 'brnad', which"),
        ("data.facts=[brnad]", "It has brand, "),
        ("data.context=[page]", "holds the caption itself"),
        ("data.context=[caption]", "apart from its photo, caption"),
        ("data.context=[notes]", "The notes of 0 is longer than the limit of 200 bytes"),
        ("data.context=[brand] --set=model.name=scratch", "it reads no text"),
        ("data.context=[brand] --set=encoder.name=tiny", "because encoder.name is set"),
    ],
)
def test_a_column_that_cannot_serve_is_refused_before_any_work(shop, tmp_path, setting, words):
    outcome = showtell("run", "--data", shop, "--home", tmp_path, *f"--set={setting}".split())
    assert outcome.status == 2 and words in outcome.err and not list(tmp_path.iterdir())


def test_a_new_home_holds_out_enough_of_a_small_set_for_a_promise(shop):
    found = showtell("check", shop, "--set=confidence.precision=0.9", "--json").json
    assert 38 <= found["splits"]["eval"]["images"] <= 60 and "is enough" in found["outlook"]
    given = ["--set=confidence.precision=0.9", "--set=data.eval_share=0.1", "--json"]
    found = showtell("check", shop, *given).json
    assert f"needs {32 - found['splits']['eval']['images']} more" in found["outlook"]


def test_the_share_of_eval_never_rises_in_a_home():
    ids, shares = PhotoIds(), []
    for count in (390, 100, 900, 1500, 100, 3000):
        photos = [Photo("", "", ("a",))] * count
        shares.append(with_eval_share(DataSettings(), photos, ids.eval_share).eval_share)
        ids = ids.updated(PhotoIds(eval_share=shares[-1]))
    assert shares == [0.2, 0.2, 0.2, 0.15, 0.15, 0.1]
