import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from captions.errors import InputError
from captions.evidence import verdicts
from captions.evidence.verdicts import Conflict, Line, Verdicts
from captions.photos.identity import content_hash
from captions.storage import journal


def judge(log, photo, verdict, caption=None, seen=None, model_caption="a dog", **more):
    line = Line(
        file_hash=content_hash(photo),
        name=f"{photo.decode()}.jpg",
        verdict=verdict,
        caption=caption,
        model_caption=model_caption,
        **more,
    )
    log.add(line, photo, seen)
    return line.id


def stands(folder):
    return [(v.name, v.caption, v.corrected) for v in verdicts.current(folder)]


@pytest.fixture
def log(tmp_path):
    return Verdicts(tmp_path / verdicts.FOLDER)


def test_reading_makes_nothing(log):
    assert stands(log.folder) == [] and not log.folder.exists()


def test_accepts_and_edits_stand_with_a_copy_of_the_photo(log):
    judge(log, b"a", "accept", "a dog")
    judge(log, b"b", "edit", "a cat")
    judge(log, b"b", "skip")
    judge(log, b"c", "skip")
    judge(log, b"d", "edit", "A dog.")
    assert stands(log.folder) == [
        ("a.jpg", "a dog", False),
        ("b.jpg", "a cat", True),
        ("d.jpg", "A dog.", False),
    ]
    assert [v.path.read_bytes() for v in verdicts.current(log.folder)] == [b"a", b"b", b"d"]
    assert json.loads(log.file.read_text().splitlines()[-1])["verdict"] == "accept"


def test_undo_brings_back_what_stood_and_a_retry_adds_nothing(log):
    first = judge(log, b"a", "edit", "a cat")
    second = judge(log, b"a", "edit", "a fox", seen=first)
    judge(log, b"a", "undo", undoes=second)
    judge(log, b"a", "edit", "a fox", id=second)
    assert stands(log.folder) == [("a.jpg", "a cat", True)]
    judge(log, b"a", "undo", undoes=first)
    assert stands(log.folder) == []


def test_a_correction_is_replaced_only_by_someone_who_saw_it(log):
    correction = judge(Verdicts(log.folder), b"a", "edit", "a cat")
    with pytest.raises(Conflict, match="a.jpg has already been corrected to: a cat"):
        judge(log, b"a", "accept", "a dog")
    learnt = judge(log, b"a", "accept", "a cat", model_caption="a cat", seen=correction)
    assert stands(log.folder) == [("a.jpg", "a cat", True)]
    judge(log, b"a", "accept", "a dog", seen=learnt)
    assert stands(log.folder) == [("a.jpg", "a dog", False)]


def test_a_caption_without_its_photo_is_refused(log):
    line = Line(file_hash=content_hash(b"a"), name="a.jpg", verdict="edit", caption="a cat")
    with pytest.raises(InputError, match="without the photo"):
        log.add(line)
    assert stands(log.folder) == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("torn", [0, 21])
def test_a_file_that_an_editor_saved_or_a_kill_tore_goes_on(log, encoding, torn):
    judge(log, b"a", "edit", "un café")
    judge(log, b"b", "edit", "a cat")
    data = log.file.read_text("utf-8").strip().replace("\n", "\r\n").encode(encoding)
    log.file.write_bytes(data[: len(data) - torn])
    judge(log, b"c", "edit", "猫\u2028です")
    assert [row[1] for row in stands(log.folder)] == ["un café", "a cat", "猫\u2028です"]
    assert not log.damaged and log.file.read_bytes() == (log.backup / verdicts.FILE).read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ('"a fox"', '"a fox', "it is cut short, or is not JSON"),
        ('"a fox"', '" "', "the caption has no words"),
        ('"edit"', '"edited"', "verdict: Input should be"),
        ('"file_hash": "', '"file_hash": "../', "file_hash: String should match"),
    ],
)
def test_a_damaged_line_is_reported_and_loses_no_other(log, monkeypatch, old, new, why):
    first = judge(log, b"a", "edit", "a cat")
    judge(log, b"a", "undo", undoes=judge(log, b"a", "edit", "a fox", seen=first))
    lines = log.file.read_text().splitlines()
    log.file.write_text("\n".join([lines[0], lines[1].replace(old, new), lines[2]]))
    shutil.rmtree(log.backup)
    (log.folder / ".has-backup").unlink()
    warnings = []
    monkeypatch.setattr(verdicts.progress, "warn", warnings.append)
    assert stands(log.folder) == [("a.jpg", "a cat", True)]
    assert len(warnings) == 1 and f"verdicts.jsonl, line 2, is left out: {why}" in warnings[0]


def test_writers_side_by_side_lose_nothing(log):
    def write(writer):
        own = Verdicts(log.folder)
        for number in range(10):
            judge(own, f"{writer}-{number}".encode(), "accept", "a dog")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert len(stands(log.folder)) == 40


def test_a_reader_takes_in_only_new_lines_unless_an_earlier_one_was_edited(log):
    writer, changes = Verdicts(log.folder), log.follow()
    judge(log, b"a", "edit", "a cat")
    assert next(changes) == [content_hash(b"a")]
    judge(writer, b"b", "edit", "a fox")
    assert [line.caption for line in log.latest().values()] == ["a cat", "a fox"]
    assert next(changes) == [content_hash(b"b")]
    log.file.write_text(log.file.read_text().replace("a cat", "a kitten"))
    judge(writer, b"c", "edit", "a hen")
    assert [line.caption for line in log.latest().values()] == ["a kitten", "a fox", "a hen"]
    assert len(log.lines(content_hash(b"b"))) == 1


def test_what_is_undone_can_be_redone(log):
    undo = judge(log, b"a", "undo", undoes=judge(log, b"a", "edit", "a cat"))
    redo = judge(log, b"a", "undo", undoes=undo)
    assert stands(log.folder) == [("a.jpg", "a cat", True)]
    judge(log, b"a", "undo", undoes=redo)
    assert stands(log.folder) == [] and not log.latest()


def test_a_chosen_alternative_is_replaced_only_by_someone_who_saw_it(log):
    judge(log, b"a", "accept", "a fox", model_caption="a fox")
    with pytest.raises(Conflict, match="a fox"):
        judge(log, b"a", "accept", "a dog")


def test_a_verdict_keeps_its_row_and_holds_for_rows_that_agree(log):
    judge(log, b"a", "edit", "a cat", context={"brand": "Puma", "size": "9"})
    judge(log, b"b", "edit", "a cat")
    known, plain = verdicts.current(log.folder)
    assert (known.context, plain.context) == ({"brand": "Puma", "size": "9"}, {})
    known, plain = log.latest().values()
    assert known.fits({"brand": " Puma", "colour": "Red"}) and not known.fits({"brand": "Nike"})
    assert plain.fits({"brand": "Nike"})


def test_rows_that_share_a_photo_each_have_their_own_verdict(log):
    puma, nike, key = {"brand": "Puma"}, {"brand": "Nike"}, content_hash(b"a")
    for row, verdict, caption in [(puma, "accept", "Puma shoe"), (nike, "edit", "Nike shoe")]:
        said = {"verdict": verdict, "caption": caption, "model_caption": "Puma shoe"}
        line = Line(file_hash=key, name="a.jpg", context=row | {"size": "9"}, **said)
        log.add(line, b"a", applies=partial(Line.fits, context=row))
    assert log.of(key, partial(Line.fits, context=puma)).caption == "Puma shoe"
    assert [log.is_right(key, "Puma shoe", row) for row in (puma, nike)] == [True, False]
    assert log.lines(key, {"brand": "Fila"}) == []


def test_spot_checks_keep_the_order_in_which_they_were_judged(log):
    drawn = {"spot_check": "a dog", "model_id": "m"}
    judge(log, b"a", "wrong", "a dog", **drawn)
    judge(log, b"b", "accept", "a dog", **drawn)
    judge(log, b"c", "undo", undoes=judge(log, b"c", "wrong", "a dog", **drawn))
    judge(log, b"a", "edit", "a cat")
    assert (log.spot_checks("m"), log.spot_checks("another")) == ([False, True], [])


@pytest.fixture
def three(log):
    """The second line replaces the first, so their order matters."""
    judge(log, b"a", "edit", "a fox", seen=judge(log, b"a", "edit", "a cat"))
    judge(log, b"b", "edit", "a hen")
    return [("a.jpg", "a fox", True), ("b.jpg", "a hen", True)]


def keep_lines(*numbers):
    def damage(file):
        lines = file.read_text().splitlines(keepends=True)
        file.write_text("".join(lines[number] for number in numbers))

    return damage


DAMAGE = {
    "emptied": keep_lines(),
    "first line only": keep_lines(0),
    "first line deleted": keep_lines(1, 2),
    "cut inside a line": lambda file: file.write_bytes(file.read_bytes()[:-30]),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "deleted": lambda file: file.unlink(),
    "folder deleted": lambda file: shutil.rmtree(file.parent),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_either_copy_restores_the_other(log, three, damage, said):
    whole, backup = log.file.read_bytes(), log.backup / verdicts.FILE
    for file in (backup, log.file):
        DAMAGE[damage](file)
        assert stands(log.folder) == three
        assert log.file.read_bytes() == backup.read_bytes() == whole
    assert [v.path.read_bytes() for v in verdicts.current(log.folder)] == [b"a", b"b"]
    assert f"{log.file} has lost" in said()


def test_two_damaged_copies_make_a_whole_one_before_a_line_is_added(log, three):
    keep_lines(0, 1)(log.file)
    keep_lines(1, 2)(log.backup / verdicts.FILE)
    judge(log, b"c", "edit", "a cow")
    assert stands(log.folder) == [*three, ("c.jpg", "a cow", True)]


def test_a_read_only_home_gives_every_verdict(log, three, monkeypatch):
    def refuse(*_):
        raise OSError(30, "Read-only file system")

    keep_lines(0)(log.file)
    monkeypatch.setattr(journal.filelock, "FileLock", refuse)  # root may write anywhere
    assert stands(log.folder) == three and len(log.file.read_text().splitlines()) == 1


def test_lines_that_were_edited_or_added_by_hand_reach_the_backup(log, three):
    added = {"file_hash": content_hash(b"c"), "name": "c.jpg", "verdict": "edit", "caption": "mine"}
    log.file.write_text(log.file.read_text().replace("a hen", "a duck") + json.dumps(added))
    expected = [three[0], ("b.jpg", "a duck", True), ("c.jpg", "mine", True)]
    assert stands(log.folder) == expected
    log.file.write_text(log.file.read_text().replace('"a duck"', '"a goose'))
    assert stands(log.folder) == expected
    assert "a goose" in (log.folder / journal.UNREADABLE).read_text()


def test_a_home_of_an_earlier_release_gets_its_backup(log, three, said):
    shutil.rmtree(log.backup)
    (log.folder / ".has-backup").unlink()
    opened = Verdicts(log.folder)
    assert len(opened.current()) == 2 and not log.backup.exists()
    opened.create()
    assert not said()
    shutil.rmtree(log.folder)
    assert stands(log.folder) == three and len(list((log.folder / "photos").iterdir())) == 2
