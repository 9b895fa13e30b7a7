"""The photos of one product share a split, and its later rows get its columns."""

import pytest

from captions.evidence.verdicts import Verdict
from captions.photos import placement, reviewed, survey
from captions.photos.identity import PhotoIds
from captions.readers.dataset import read_rows
from captions.settings import DataSettings, VocabularySettings
from captions.storage.files import LocalFiles
from tests.captions.samples import checked, photo, read, splits_in, table, write

SHOPIFY = ("Handle", "Description", "Vendor", "Option1 Value", "Image Src", "Image Alt Text")


def shopify(n):
    first = (f"h{n}", f"mug {n}", f"maker {n}", "S", f"{n}-0.png", "front")
    return [first, *((f"h{n}", "", "", "M" if v == 1 else "", f"{n}-{v}.png", "") for v in (1, 2))]


def woocommerce(n):
    sku = f"s{n}" if n % 2 else ""
    parent = (10 * n + 1, sku, "", f"mug {n}", f"{n}-0.png, {n}-1.png")
    return [parent, (10 * n + 2, f"v{n}", sku or f"id:{10 * n + 1}", "red mug", f"{n}-2.png")]


SHAPES = {
    SHOPIFY: shopify,
    ("ID", "SKU", "Parent", "Description", "Images"): woocommerce,
    ("images", "text"): lambda n: [(f"{n}-0.png|{n}-1.png|{n}-2.png", f"mug {n}")],
    ("image", "text", "Product ID"): lambda n: [(f"{n}-{v}.png", "mug", n + 1) for v in range(3)],
}


def shop(folder, header=SHOPIFY, count=30, rows=None):
    rows = [header, *(row for n in range(count) for row in (rows or SHAPES[header])(n))]
    photos = dict.fromkeys(f"{n}-{view}.png" for n in range(count) for view in range(3))
    return write(folder, photos | {"x.csv": table(rows)})


def by_product(splits):
    return {(name.partition("-")[0], split) for name, split in splits.items()}


def surveyed(folder, ids, **settings):
    data = DataSettings(path=str(folder), **settings)
    found = survey.check(data, VocabularySettings(), LocalFiles(), ids)
    return found, [one for photos in found.splits.values() for one in photos]


@pytest.mark.parametrize("header", SHAPES)
def test_a_products_photos_share_a_split(tmp_path, header):
    found = checked(shop(tmp_path, header))
    assert [len(same) for same in found.products()] == [3] * 30
    assert {name: 3 * n for name, n in found.groups().items()} == {
        name: len(photos) for name, photos in found.splits.items()
    }
    assert found.groups()["eval"] > 3


@pytest.mark.parametrize(
    ("column", "value"), [("sku", "N/A"), ("sku", "-"), ("sku", "MISC"), ("parent", "{}")]
)
def test_a_placeholder_or_a_collection_is_no_product(tmp_path, column, value):
    def rows(n):
        return [(f"{n}-{view}.png", "mug", value.format(n + 1)) for view in range(3)]

    assert checked(shop(tmp_path, ("image", "text", column), rows=rows)).products() == []


def test_a_size_chart_does_not_join_all_products(tmp_path):
    write(shop(tmp_path), {f"{n}-2.png": photo("chart") for n in range(30)})
    first, photos = surveyed(tmp_path, PhotoIds())
    assert [len(same) for same in first.products()] == [2] * 30
    trained = {one.hash for one in photos if one.split == "train" or one.photo.id == "0-2"}
    again, _ = surveyed(tmp_path, PhotoIds(trained=frozenset(trained)))
    assert len([one for one in again.splits["eval"] if one.photo.product]) > 6


@pytest.mark.parametrize("settings", [{}, {"group_by": "Vendor"}])
def test_a_product_follows_its_trained_photo(tmp_path, settings):
    first, _ = surveyed(shop(tmp_path), PhotoIds(), **settings)
    held_out = first.splits["eval"]
    again, _ = surveyed(tmp_path, PhotoIds(trained=frozenset([held_out[0].hash])), **settings)
    assert again.splits["eval"] == held_out[3:]


def test_a_product_keeps_its_split_as_its_photos_arrive(tmp_path):
    first, photos = surveyed(shop(tmp_path, rows=lambda n: shopify(n)[:1]), PhotoIds())
    ids = PhotoIds(
        trained=frozenset(one.hash for one in first.splits["train"]),
        placed=placement.to_remember(photos, PhotoIds(), first.settings),
    )
    _, later = surveyed(shop(tmp_path), ids)
    before, after = (by_product({o.photo.id: o.split for o in each}) for each in (photos, later))
    assert before == after


def test_given_splits_stay_and_a_divided_product_is_named(tmp_path, said):
    def rows(n):
        splits = ["train", "train", "val" if n == 0 else "train"]
        return [(f"{n}-{v}.png", "mug", f"s{n}", "acme", splits[v]) for v in range(3)]

    shop(tmp_path, ("image", "text", "sku", "brand", "split"), 4, rows)
    assert len(checked(tmp_path, group_by="brand").products()) == 4
    assert "for 1 products: 0-1 (train) and 0-2 (eval)" in said()
    assert splits_in(tmp_path)["0-2"] == "eval"


def test_product_columns_are_carried_down_and_a_variants_are_not(tmp_path):
    labels = {each.id: each.labels for each in read(shop(tmp_path, count=2)).photos}
    assert labels["1-1"] == {"Handle": "h1", "Vendor": "maker 1", "Option1 Value": "M"}
    assert labels["1-2"] == {"Handle": "h1", "Vendor": "maker 1"}


def test_a_table_to_caption_gets_them_too_and_is_written_back_unchanged(tmp_path):
    row, _ = read_rows(str(shop(tmp_path, count=2) / "x.csv"), DataSettings(), LocalFiles())[-1]
    assert (row.labels["Vendor"], row.labels["Image Alt Text"]) == ("maker 1", "")
    assert tuple(row.written.cells) == shopify(1)[-1]


@pytest.mark.parametrize(("vendor", "caption"), [("maker 0", "new"), ("x", "mug 0")])
def test_a_verdict_on_another_brands_row_is_not_trained_on(tmp_path, vendor, caption):
    _, (one, *_) = surveyed(shop(tmp_path, count=1), PhotoIds(), eval_share=0.01, test_share=0)
    verdict = Verdict("", "", tmp_path, "", "new", True, "old", None, None, {"Vendor": vendor})
    assert reviewed.with_verdict(one, verdict, ["Vendor"]).photo.captions == (caption,)
