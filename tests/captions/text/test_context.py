from captions.text.context import as_text, padded, template
from tests.captions.metrics.test_contradictions import EXAMPLES, ROWS


def test_the_template_has_the_stated_columns_in_the_captions_order():
    examples = [(caption, each | {"price": "99"}) for caption, each in EXAMPLES]
    assert template(["price", *ROWS[0]], examples) == ["brand", "gender", "colour"]


def test_a_prompt_has_a_line_for_each_column():
    assert as_text({"brand": "Puma", "sold\n to": ""}) == "\nbrand: Puma\nsold to:"
    assert padded([[1], [2, 3]]).tolist() == [[1, -1], [2, 3]]
