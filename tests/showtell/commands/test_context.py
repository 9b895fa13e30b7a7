"""A model that reads columns, through every way of captioning."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from selenium.webdriver import Keys

from captions.errors import InputError
from captions.synthetic import draw_scene
from pipeline.home.folder import DEFAULT, Home
from showtell import api
from showtell.inference import captioning
from showtell.server import Server, access, web
from tests.captions.samples import table, write
from tests.runs import showtell
from tests.showtell import browser
from tests.showtell.inference.test_many_photos import rows_in
from tests.showtell.server.test_serve import b64, call
from tests.trainer.pretrained.shop import ROWS, title
from trainer.captioners import kinds

PHOTO, TITLES, TOKEN = draw_scene(3).jpeg, [title(row) for row in ROWS], "s3cret"
CELLS = [
    ["sku", "image", "gender", "brand"],
    *([f"00{n}", "photos/a.jpg", row["gender"], row["brand"]] for n, row in enumerate(ROWS)),
    ["009", "photos/gone.jpg", "Men", "Puma"],
]


@pytest.fixture(scope="module", autouse=True)
def model(context_model):
    """Loaded once for all these tests."""
    loaded = kinds.load(context_model)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kinds, "load", lambda _: loaded)
        yield context_model


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"photos/a.jpg": PHOTO, "new.csv": table(CELLS)}))


@pytest.fixture(scope="module")
def url(model):
    with Server("cap", web.HOST, 0, access.guard(web.HOST, None, False), 10**8) as server:
        server.load(model)
        yield server.url


def test_a_table_comes_back_with_a_caption_for_each_row(model):
    assert showtell("caption", "new.csv", "--model", model, "--output", "out.csv").status == 0
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header[4:] == ["caption", "confidence", "decision", "reason", "source", "doubt"]
    assert [row[:4] for row in rows] == CELLS[1:] and [row[4] for row in rows] == [*TITLES, ""]
    assert rows[0][8] == "model" and rows[-1][7].startswith("the photo is missing")
    items = showtell("caption", "new.csv", "--model", model, "--output", "out.json", "--json").json
    written = json.loads(Path("out.json").read_text())
    assert [item.get("caption", "") for item in items] == [row["caption"] for row in written]
    assert written[1]["sku"] == "001" and items[1]["image_id"] == "a"
    again = showtell("caption", "new.csv", "--model", model, "--output", "new.csv")
    assert again.status == 2 and Path("new.csv").read_text() == table(CELLS)


def test_a_stopped_table_resumes_each_context_apart(model, monkeypatch):
    arguments = ["caption", "new.csv", "--model", model, "--output", "out.xlsx", "--json"]
    with monkeypatch.context() as patch:
        patch.setattr("showtell.inference.output_file.OutputFile.finish", lambda *_: None)
        showtell(*arguments)
    monkeypatch.setattr(captioning, "normalise", None)  # every row is in the store
    assert [row.get("caption") for row in showtell(*arguments).json] == [*TITLES, None]


def test_the_command_and_python_take_context_and_refuse_it_by_name(model):
    arguments = ["caption", "photos", "--model", model, "--context", "brand=Nike"]
    assert (
        showtell(*arguments, "--context", "gender=Women").out == "photos/a.jpg: Nike Women shoe\n"
    )
    assert showtell(*arguments, "--context", "gender=").status == 0
    Path("short.csv").write_text("image,brand,sex\na.jpg,Puma,Men\n")
    for more, sentence in [
        ([], "needs the context gender"),
        (["--context", "gendre=Men"], "no column 'gendre'"),
        (["--context", "gender=" + "é" * 101], "longer than the limit"),
    ]:
        outcome = showtell(*arguments, *more)
        assert outcome.status == 2 and sentence in outcome.err
    assert (
        "'gender', which short.csv lacks" in showtell("caption", "short.csv", *arguments[2:4]).err
    )

    loaded = api.load_model(model)
    for photos, context in (("new.csv", None), ([PHOTO] * len(ROWS), ROWS)):
        assert [row["caption"] for row in loaded.caption(photos, context=context)[:6]] == TITLES
    assert loaded.caption(Image.open("photos/a.jpg"), context=ROWS[1])[0]["caption"] == TITLES[1]
    for context in (None, ROWS, {"brand": ["Puma"], "gender": ""}, "Puma"):
        with pytest.raises(InputError, match="context"):
            loaded.caption(PHOTO, context=context)


def test_evaluate_gives_the_model_each_rows_columns(model):
    rows = [["image", "title", "brand", "gender", "split"]]
    for n, row in enumerate(ROWS):
        write(Path("data"), {f"{n}.jpg": draw_scene(100 + n).jpeg})
        rows.append([f"{n}.jpg", title(row), *row.values(), "test"])
    settings = ["--set", "data.caption_column=title", "--set", "data.facts=[brand]", "--json"]
    arguments = ["evaluate", "--model", model, "--data", "data/x.csv", *settings]
    Path("data/x.csv").write_text(table(rows))
    assert showtell(*arguments).json["facts"] == {"brand": {"right": 1, "wrong": 0, "missing": 0}}
    Home(DEFAULT).create()
    Home(DEFAULT).write_marker(reading={"caption_column": "title"})  # as a run leaves it
    assert showtell(*arguments[:5], "--json").json["images"] == len(ROWS)
    Path("data/x.csv").write_text(table(rows).replace("gender", "sex"))
    assert "'gender'" in showtell(*arguments).json["error"]


def test_a_backfill_of_a_table_has_each_request_once(model):
    arguments = ["backfill", "new.csv", "out", "--model", model, "--json"]
    Path("new.csv").write_text(table(CELLS[:3] + CELLS[-1:]))
    assert showtell(*arguments).json["failed"] == 1
    Path("new.csv").write_text(table([CELLS[0], *CELLS[:0:-1]]))  # sorted anew, with more rows
    assert showtell(*arguments).json["new"] == len(ROWS) - 2
    shutil.copy("photos/a.jpg", "photos/gone.jpg")
    assert showtell(*arguments, "--retry-failed").json["failed"] == 0
    rows = rows_in(Path("out"))
    assert sorted(row["caption"] for row in rows) == sorted([*TITLES, TITLES[0]])
    assert all(row["caption"] == title(row["context"]) for row in rows)

    folder = ["backfill", "photos", "other", "--model", model, "--json", "--context", "gender=Men"]
    assert "needs the context brand" in showtell(*folder).json["error"]
    counts = [
        showtell(*folder, "--context", f"brand={b}").json["new"] for b in ("Nike", "Puma") * 2
    ]
    assert counts == [2, 2, 0, 0]


def test_every_route_gives_each_photo_its_own_context(url):
    query, photo = {f"context.{name}": value for name, value in ROWS[5].items()}, b64(PHOTO)
    assert call(f"{url}/caption", data=PHOTO, params=query).json()["caption"] == TITLES[5]
    assert call(f"{url}/caption", data=query, files={"a": PHOTO}).json()["caption"] == TITLES[5]
    assert call(f"{url}/caption", data=dict.fromkeys(query, ""), files={"a": PHOTO}).ok
    lists = [list(row.values()) for row in ROWS]
    named = [{"image": photo, "context": row} for row in lists]
    for instances in ([photo | {"context": row} for row in ROWS], named):
        answer = call(f"{url}/captions", json={"instances": instances}, params=query).json()
        assert [row["caption"] for row in answer["captions"]] == TITLES
    predict = f"{url}/v1/models/cap:predict"
    answer = call(predict, json={"instances": named}).json()
    assert [row["caption"] for row in answer["predictions"]] == TITLES
    answer = call(predict, json={"inputs": {"image": [photo] * len(ROWS), "context": lists}}).json()
    assert answer["outputs"]["caption"] == TITLES
    assert '"context"' in call(f"{url}/v1/models/cap/metadata").text


def test_a_requests_bad_context_is_refused(url):
    def one(context):
        return {"json": {"instances": [b64(PHOTO) | {"context": context}]}}

    for route, request, sentence in [
        ("caption?context.brand=Puma", {"data": PHOTO}, "needs the context gender"),
        ("caption?context.brnd=Puma", {"data": PHOTO}, "no column 'brnd'"),
        ("caption?brand=Puma", {"data": PHOTO}, "Did you mean context.brand"),
        ("caption?context.brand=a&context.brand=b", {"data": PHOTO}, "more than once"),
        ("caption?context.brand=Caf%E9&context.gender=", {"data": PHOTO}, "UTF-8"),
        ("captions", one({"brand": {}, "gender": ""}), "brand must be text"),
        ("captions", one({"brand": "x" * 201, "gender": ""}), "brand of photo 0 is longer"),
        ("captions", one(["Puma"]), '["<brand>", "<gender>"]'),
        ("v1/models/cap:predict", one(ROWS[0]), '["<brand>", "<gender>"]'),
        ("v1/models/cap:predict", {"json": {"instances": [b64(PHOTO)]}}, "<brand>"),
    ]:
        answer = call(f"{url}/{route}", **request)
        assert answer.status_code == 400 and sentence in answer.json()["error"], route


def test_the_page_has_fields_and_works_behind_a_token(model, tmp_path):
    Image.open("photos/a.jpg").save("a.tiff")
    guard = access.guard(web.HOST, TOKEN, False)
    with Server("cap", web.HOST, 0, guard, 10**8) as server, browser.chromium() as page:
        server.load(model)
        assert "as the password" in call(server.url, headers={"Accept": "text/html"}).text
        page.get(server.url.replace("//", f"//anyone:{TOKEN}@"))
        for field, value in zip(
            browser.find(page, "#context input"), ROWS[5].values(), strict=True
        ):
            field.send_keys(value)
        command = browser.find(page, "#command")[0].get_property("textContent")
        assert "Bearer $SHOWTELL_TOKEN" in command and "context.brand=" in command
        assert TOKEN not in command

        # The real answer to a request without the token, as after a restart with another.
        refusal = call(f"{server.url}/caption", data=PHOTO)
        page.execute_script(
            "window.real = fetch; fetch = (to, how) => String(to).includes('/caption') ? "
            "Promise.resolve(new Response(arguments[0], {status: arguments[1]})) : real(to, how)",
            *(refusal.text, refusal.status_code),
        )
        browser.upload(page, tmp_path / "a.tiff", tmp_path / "photos/a.jpg")
        assert all("token as the password" in text for text in browser.texts(page, ".caption"))
        page.execute_script("fetch = real")
        browser.find(page, "#context input")[0].clear()  # a retry keeps the photo's own
        browser.find(page, "#retry")[0].click()
        browser.wait(page, lambda: browser.texts(page, ".done") == [TITLES[5]] * 2)
        browser.wait(page, lambda: browser.find(page, "img")[0].get_property("naturalWidth") == 64)

        page.execute_script("delete Navigator.prototype.clipboard")  # as over plain HTTP
        browser.find(page, ".copy")[0].click()
        field = browser.find(page, "#context input")[0]
        field.send_keys(Keys.CONTROL, "v")
        assert field.get_property("value") == TITLES[5]
        browser.resize(page, 320)
        assert not browser.scrolls_sideways(page)


def test_review_is_suggested_with_a_table_because_it_takes_no_context_option(model, capfd):
    context = ("--context", "brand=Puma", "--context", "gender=Men")
    assert showtell("caption", "photos/a.jpg", "--model", model, *context).status == 0
    said = capfd.readouterr().err
    assert f"the --context columns: showtell review TABLE --model {model}" in said
