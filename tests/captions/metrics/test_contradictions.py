import pytest

from captions.metrics.facts import Facts


def row(brand, gender, colour):
    return {"colour": colour, "brand": brand, "gender": gender}


ROWS = [
    row("Red Tape", "Men", "Navy Blue"),
    row("Puma", "Women", "Red"),
    row("Levi's", "Men", "Blue"),
    row("Orange", "Women", "Black"),
    row("Élan", "Men", "Orange"),
]
EXAMPLES = [("{brand} {gender} {colour} Shoes".format(**each), each) for each in ROWS]
KNOWN = Facts.obeyed(list(ROWS[0]), EXAMPLES)
CASES = [  # tests/trainer holds the Checker to them too
    ("Red Tape Men Navy Blue Shoes", ROWS[0], False),
    ("RED TAPE men's navy-blue shoes", ROWS[0], False),
    ("Shoes", ROWS[0], False),  # to leave a value out is no contradiction
    ("", ROWS[0], False),
    ("Red Tape Shoes", row("Red Tape", "Men", "Black"), False),
    ("Red Tape Men Blue Shoes", ROWS[0], True),
    ("Levi’s Men Navy Blue Shoes", ROWS[2], True),
    ("Levi’s Men Blue Shoes", ROWS[2], False),
    ("Red Tape Women Shoes", ROWS[1], True),
    ("Puma Women's Shoes", row("Puma", "Men", ""), True),
    ("Puma Men Red and Black Shoes", row("Puma", "Men", "Red"), False),
    ("Puma Men Red Shoes", row("", "", ""), False),
    ("Puma Men Shoes", row("(P.*", "Men", "|"), True),
    ("Orange Women Shoes", ROWS[3], False),
    ("ÉLAN Men Shoes", ROWS[4], False),
    ("ÉLAN Men Shoes", row("Elan", "Men", ""), True),
    # Values that no training row had.
    ("Puma Men Shoes", row("Zoë", "Men", ""), True),
    ("Zoë Blue Men Shoes", row("Zoë Blue", "Men", "Black"), False),
    ("Red Tape Kids Men Shoes", row("Red Tape Kids", "Men", ""), False),
    ("Red Chief Men Black Shoes", row("Red Chief", "Men", "Red"), True),
]


@pytest.mark.parametrize("caption, context, expected", CASES)
def test_what_contradicts_a_row(caption, context, expected):
    assert KNOWN.contradicts(caption, context) is expected


def test_only_stated_values_of_columns_that_the_captions_obey_are_checked():
    # A shop's "Blue" is often its writers' "Red".
    examples = [*EXAMPLES, ("Men Red Shoes", row("Nike", "Men", "Blue"))]
    known = Facts.obeyed(list(ROWS[0]), examples)
    assert known.values == {name: KNOWN.values[name] for name in ("brand", "gender")}
