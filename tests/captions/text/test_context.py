import pytest

from captions.text.context import as_text, contradicts, padded, template, values_to_check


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
KNOWN = values_to_check(list(ROWS[0]), EXAMPLES)
CASES = [  # tests/trainer holds the exported graph to them too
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
    assert contradicts(caption, context, KNOWN) is expected


def test_only_stated_values_of_columns_that_the_captions_obey_are_checked():
    # A shop's "Blue" is often its writers' "Red".
    examples = [*EXAMPLES, ("Men Red Shoes", row("Nike", "Men", "Blue"))]
    known = values_to_check(list(ROWS[0]), examples)
    assert known == {"brand": KNOWN["brand"], "gender": KNOWN["gender"]}


def test_the_template_has_the_stated_columns_in_the_captions_order():
    examples = [(caption, each | {"price": "99"}) for caption, each in EXAMPLES]
    assert template(["price", *ROWS[0]], examples) == ["brand", "gender", "colour"]


def test_a_prompt_has_a_line_for_each_column():
    assert as_text({"brand": "Puma", "sold\n to": ""}) == "\nbrand: Puma\nsold to:"
    assert padded([[1], [2, 3]]).tolist() == [[1, -1], [2, 3]]
