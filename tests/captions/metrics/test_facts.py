import pytest

from captions.evidence import verdicts
from captions.evidence.audit import Audit, HeldOutCaption
from captions.metrics.facts import Facts, is_right, words
from captions.metrics.support import unsupported_words
from captions.photos.identity import content_hash

FACTS = Facts(
    {
        "brand": ["Red Tape", "Puma", "Levi's", "Orange"],
        "gender": ["Men", "Women"],
        "colour": ["Red", "Blue", "Navy Blue", "Orange", "黑色"],
    }
)
ROW = {"brand": "Red Tape", "gender": "Men", "colour": "Navy Blue", "type": "Casual Shoes"}
TITLE = "Red Tape Men Navy Blue Drift Shoes"


@pytest.mark.parametrize(
    "caption, changes, expected",
    [
        ("RED TAPE men's navy-blue shoes", {}, "right right right"),
        ("Red Tape Women Blue Shoes", {}, "right wrong wrong"),
        ("Red Tape Shoes", {"colour": "Red"}, "right missing missing"),
        ("Levi’s Men Navy Blue", {"colour": "Blue"}, "wrong right wrong"),
        ("Orange Men Shoes", {"brand": "Orange"}, "right right missing"),
        ("Zoë Blue Men 的黑色鞋", {"brand": "Zoë Blue", "colour": "黑色"}, "right right right"),
        ("Puma Men Red", {"brand": " "}, "right wrong"),  # an empty cell is not counted
    ],
)
def test_what_a_caption_states(caption, changes, expected):
    assert " ".join(FACTS.outcomes(caption, ROW | changes).values()) == expected


def test_a_column_that_is_no_fact_still_hides_one():
    assert Facts({"colour": ["Red"]}).outcomes("Red Tape shoes", ROW) == {"colour": "missing"}


def test_shares_and_confusions():
    captions = [TITLE, "Red Tape Men Blue", "Puma Men Blue", "Shoes"]
    shares = FACTS.shares(captions, [ROW] * 4)
    assert shares["colour"] == {"right": 0.25, "wrong": 0.5, "missing": 0.25}
    rows = [{"id": n, "caption": text, "labels": ROW} for n, text in enumerate(captions)]
    first, second = FACTS.confusions(rows)
    assert list(first.values()) == ["colour", "Navy Blue", "Blue", 2, [1, 2]]
    assert second["stated"] == "Puma"


@pytest.mark.parametrize(
    "caption, facts, expected",
    [
        ("red tape men navy blue drift shoes.", Facts({}), True),
        ("Red Tape Men Navy Blue Shoes", Facts({}), False),
        ("Red Tape Men's Navy Blue Casual Shoes", FACTS, True),
        ("Red Tape Men Navy Blue Leather Shoes", FACTS, False),
        ("Red Tape Men Blue Shoes", FACTS, False),
        ("Red Tape Men Navy Blue Red Shoes", FACTS, False),
        ("Red Tape Navy Blue Shoes", FACTS, False),
        ("", FACTS, False),
    ],
)
def test_what_the_rules_call_right(caption, facts, expected):
    assert is_right(caption, [TITLE], ROW, facts) is expected


def test_a_person_has_the_last_word(tmp_path):
    book, photo = verdicts.Verdicts(tmp_path), b"photo"
    about = {"file_hash": content_hash(photo), "name": "a.jpg"}
    book.add(verdicts.Line(**about, verdict="edit", caption="A boot", model_caption="A cat"), photo)
    book.add(verdicts.Line(**about, verdict="right", caption="A shoe"))
    book.add(verdicts.Line(**about, verdict="wrong", caption=TITLE))
    asked = {"a boot": True, "a cat": False, "a shoe!": True, TITLE: False, "a dog": None}
    captions = [
        HeldOutCaption(c, c, about["file_hash"], {}, c, 0, True, is_right(c, [TITLE], ROW, FACTS))
        for c in asked
    ]
    assert Audit(captions, verdicts.judgements(tmp_path)).right == asked
    assert Audit(captions, {}).right == dict.fromkeys(asked) | {TITLE: True}
    assert [words(v.caption) for v in verdicts.current(tmp_path)] == [("a", "boot")]


def test_unsupported_words_are_ranked_with_examples():
    rows = [
        {"id": "a", "caption": "A dog is running in a blue shirt.", "references": ["dogs run"]},
        {"id": "b", "caption": "a man in a blue hat", "references": ["a man", "his hat"]},
        {"id": "c", "caption": "a blue car", "references": ["Blue car"]},
    ]
    assert unsupported_words(rows) == [
        {"word": "blue", "used": 3, "unsupported": 2, "examples": ["a", "b"]},
        {"word": "shirt", "used": 1, "unsupported": 1, "examples": ["a"]},
    ]


@pytest.mark.parametrize(
    "caption, gender, colour, expected",
    [
        ("Boy's Navy Shirt", "Boys", "Navy", True),
        ("Boys Navy Shirt", "Boy's", "Navy", True),
        ("Mens Navy Shirt", "Men", "Navy", True),
        ("Men Navy Blue Shirt", "Men", "Navy", True),
        ("Men Navy Shirt", "Men", "Navy Blue", True),
        ("Men Schwarz Shirt", "Men", "Black", True),
        ("Men Blue Shirt", "Men", "Navy Blue", False),
        ("Men Navy Shirt", "Men", "Blue", False),
        ("Women's Navy Shirt", "Men", "Navy", False),
        ("Men Navy Shirts", "Men", "Navy", False),  # only facts may differ in number
    ],
)
def test_facts_match_as_a_person_would(caption, gender, colour, expected):
    known = {"gender": ["Boys", "Men", "Women"], "colour": ["Navy", "Navy Blue", "Blue", "Black"]}
    facts = Facts(known, [["Navy", "Navy Blue"], ["Black", "Schwarz"]])
    row = {"gender": gender, "colour": colour, "type": "Shirt"}
    assert is_right(caption, [], row, facts) is expected


def test_a_short_value_has_no_plural():
    assert Facts({"size": ["X", "XS"]}).outcomes("Shirt XS", {"size": "X"}) == {"size": "wrong"}
