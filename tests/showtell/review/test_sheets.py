"""What spreadsheets and their users do to an exported queue."""

import shutil
from pathlib import Path

import pytest

from captions.errors import InputError
from captions.evidence import authorship, verdicts
from captions.storage.journal import Journal
from showtell.review import accidents, sheets
from tests.runs import showtell
from tests.showtell.review.reviewer import drafted, read_sheet, stands, write_sheet

DRAFTS = ["a red circle on grass", "a café's blue door", "two green stars", "a kite", "a hen"]


@pytest.fixture
def worklist(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return drafted(tmp_path, DRAFTS)


@pytest.fixture
def rows(worklist):
    sheets.export(Path("q.csv"), worklist)
    return read_sheet("q.csv")


def take(rows, name="q.csv"):
    return showtell("review", "--home", "home", "--import", write_sheet(name, rows), "--json")


def recorded():
    latest = verdicts.Verdicts(Path("home/reviews")).latest()
    return {line.name: (line.verdict, line.caption) for line in latest.values()}


@pytest.mark.parametrize(
    ("caption", "verdict", "why"),
    [
        ("#NAME?", "", "error value"),
        ("#WERT!", "right", "error value"),
        ("#N/A", "corrected", "error value"),
        ("Err:509", "", "error value"),
        ("=PROPER(B3)", "", "formula"),
        ("N/A", "", "placeholder"),
        ("same as above", "right", "placeholder"),
        ("wrong", "", "placeholder"),
        ("-", "", "placeholder"),
        ("0", "", "a number or a date"),
        ("1.2E+12", "", "a number or a date"),
        ("03-Jan", "", "a number or a date"),
        ("", "right", "emptied"),
        ("a red cir", "", "cut short"),
        ("a red circle…", "", "cut short"),
        ("un caf? noir", "", "letters of the caption were lost"),
        ("A red circle on grass.", "", "only capitals or punctuation"),
        ("low confidence", "", "another cell"),
        ("a café's blue door", "right", "filled from a neighbour"),
    ],
)
def test_an_accident_is_refused_with_its_row_and_the_other_rows_hold(rows, caption, verdict, why):
    rows[0].update(caption=caption, verdict=verdict)
    rows[4]["verdict"] = "right"
    outcome = take(rows)
    [problem] = outcome.json["problems"]
    assert outcome.status == 1 and "q.csv, line 2: " in problem and why in problem
    assert recorded() == {"4.jpg": ("accept", "a hen")}
    with pytest.raises(InputError, match="not imported yet"):
        sheets.require_free(Path("q.csv"), Path("home/reviews"))


@pytest.mark.parametrize(
    ("caption", "verdict", "expected"),
    [
        ("A red circle on grass", "wrong", ("wrong", DRAFTS[0])),
        ("a red circle on grass ???", "wrong", ("wrong", DRAFTS[0])),
        ("#NAME?", "wrong", ("wrong", DRAFTS[0])),
        ("", "wrong", ("wrong", DRAFTS[0])),
        ("A red circle on grass.", "right", ("accept", "A red circle on grass.")),
        ("a red square", "wrong", ("edit", "a red square")),
        ("a red circle", "", ("edit", "a red circle")),
        ("a kite", "", ("edit", "a kite")),
        ("#sunset", "", ("edit", "#sunset")),
        ("1984", "corrected", ("edit", "1984")),
    ],
)
def test_a_verdict_wins_and_a_real_edit_is_taken(rows, caption, verdict, expected):
    assert take([rows[0] | {"caption": caption, "verdict": verdict}, *rows[1:]]).status == 0
    assert recorded() == {"0.jpg": expected}


@pytest.mark.parametrize(
    ("caption", "draft"),
    [("a cafÃ© door", "a café door"), ("Lódz tram", "Łódź tram"), ("????? ????", "синий круг")],
)
def test_an_encoding_makes_no_correction(caption, draft):
    assert "letters" in accidents.damage(caption, draft)
    assert accidents.damage("красный мяч", draft) is None


@pytest.mark.parametrize("captions", [sorted(DRAFTS), [*DRAFTS[1:], ""]])
def test_a_caption_column_that_was_sorted_or_shifted_alone_changes_nothing(rows, captions):
    moved = [
        row | {"caption": c, "verdict": "right"} for row, c in zip(rows, captions, strict=True)
    ]
    outcome = take(moved)
    assert outcome.status == 2 and "sorted or moved alone" in outcome.err and not recorded()


def test_a_caption_that_was_filled_down_needs_confirming(rows):
    filled = [row | {"caption": "a boot"} for row in rows[2:]]
    assert len(take(rows[:2] + filled).json["problems"]) == 3 and not recorded()
    assert take([row | {"verdict": "corrected"} for row in filled]).json["corrected"] == 3


def test_verdicts_in_another_column_are_named(rows):
    renamed = [{k.replace("verdict", "OK?"): v or "no" for k, v in row.items()} for row in rows]
    assert "text under 'OK?'" in take(renamed).err
    misplaced = take([rows[0] | {"decision": "wrong"}, *rows[1:]])
    assert "wrong is under 'decision'" in misplaced.json["problems"][0] and not recorded()


def test_a_sheet_is_replaced_only_if_nothing_would_be_lost(rows, worklist, said):
    assert sheets.export(Path("q.csv"), worklist) == 5
    rows[0]["verdict"] = "right"
    assert take([row | {"notes": "ask Ana"} for row in rows]).json["right"] == 1
    assert "Edits in notes were ignored" in said()
    with pytest.raises(InputError, match="not imported yet"):
        sheets.export(Path("q.csv"), worklist)
    take(rows)
    imported = Path("q.csv").read_bytes()
    assert sheets.export(Path("q.csv"), worklist) == 4
    assert [p.read_bytes() for p in Path("home/reviews/sheets/imported").iterdir()] == [imported]


def test_only_its_own_sheet_changes_an_imported_verdict(rows):
    def filled(*cells):
        return [row | cell for row, cell in zip(rows, [*cells, *[{}] * 5], strict=False)]

    mine, wrong, right = {"caption": "my words"}, {"verdict": "wrong"}, {"verdict": "right"}
    take(filled(mine, wrong, wrong))
    first = recorded()
    second = take(filled(right, right, wrong, right), "second.csv").json
    assert (len(second["conflicts"]), second["unchanged"], second["right"]) == (2, 1, 1)
    assert "my words" in second["conflicts"][0] and recorded().items() > first.items()
    assert len(take(filled(right)).json["conflicts"]) == 1  # a fresh copy, under the same name

    assert take(filled({"caption": "better words"}, right, wrong)).json["replaced"] == 2
    assert take(filled(mine, right, wrong)).json["replaced"] == 1
    assert stands(Path("home"))["0.jpg"] == ("my words", True)


def test_a_sheet_that_is_out_outlives_the_reviews_folder(rows):
    shutil.rmtree("home/reviews")
    assert take([rows[0] | {"verdict": "right"}]).json["right"] == 1


def test_exported_drafts_are_recorded_as_a_models(rows):
    assert [line.author for line in authorship.lines(Path("home"))] == ["model"] * len(rows)


def test_a_correction_reaches_every_row_but_those_that_it_contradicts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    brands = ["Puma", "Puma", "Nike", "Nike", "Fila"]
    table = [{"image": "0.jpg", "brand": brand, "size": n} for n, brand in enumerate(brands)]
    worklist = drafted(tmp_path, ["a shoe"], table)
    assert sheets.export(Path("q.csv"), worklist) == 1
    take([read_sheet("q.csv")[0] | {"caption": "a Puma boot"}])
    sheets.export(Path("q.csv"), worklist)
    left = read_sheet("q.csv")
    assert [row["brand"] for row in left] == ["Nike", "Fila"]
    take([row | {"caption": f"a {row['brand']} boot"} for row in left])
    assert sheets.export(Path("q.csv"), worklist) == 0
    Path("done.csv").write_bytes(worklist.finished(".csv"))
    assert [row["caption"] for row in read_sheet("done.csv")] == [f"a {b} boot" for b in brands]


def test_the_drafter_does_not_read_the_verdicts_again_after_each_new_one(worklist, monkeypatch):
    photo = next(iter(worklist.captioner.photos.values()))
    worklist.verdicts.add(verdicts.Line(file_hash=photo.file_hash, name="0.jpg", verdict="skip"))
    monkeypatch.setattr(Journal, "read", lambda *_: pytest.fail("The verdicts were read again."))
    assert worklist.captioner.alternatives(photo)[0]["caption"] == f"perhaps {DRAFTS[0]}"
