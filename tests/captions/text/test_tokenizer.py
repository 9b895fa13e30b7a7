import pytest
from hypothesis import given
from hypothesis import strategies as st

from captions.metrics import scoring_tokens
from captions.text.tokenizer import GLUE, clean, detokenize, tokenize


@pytest.mark.parametrize(
    ("text", "keep_case", "tokens"),
    [
        ("A dog's T-shirt.", False, "a dog +'s t-shirt"),
        ("A dog 's  toy\n.", False, "a dog +'s toy"),
        ("It doesn’t cost $1,000.50", False, "it does +n't cost $ +1,000.50"),
        ("A T.V. at one o'clock", False, "a t.v. at one o'clock"),
        ("Un cafe\u0301, naïve", False, "un café naïve"),
        ("कुत्ता दौड़ता है।", False, "कुत्ता दौड़ता है"),
        ("一只狗。", False, "+一 +只 +狗"),
        ("赤いiPhoneケース", True, "+赤 +い +iPhone +ケ +ー +ス"),
        ("개가 달린다", False, "개가 달린다"),
        ("İki iskemle", False, "iki iskemle"),
        ("<unk> a", False, "unk a"),
        ("<unk>", True, "< +unk +>"),
        ("iPhone 15 Pro, 6.1-inch", True, "iPhone 15 Pro +, 6.1-inch"),
        (f"a{GLUE}b \x1b[32mc\x1b[0m", False, "ab c"),
        (" ... ", False, ""),
    ],
)
def test_tokens(text, keep_case, tokens):
    assert tokenize(text, keep_case) == tokens.replace("+", GLUE).split()


TEXTS = st.text() | st.text(f"aZ1 .,'’-nts<>(狗ーक्ा\u200d\u0301\n{GLUE}")


@given(TEXTS)
def test_with_case_kept_the_text_comes_back(text):
    assert detokenize(tokenize(text, keep_case=True)) == " ".join(clean(text).split())


@given(TEXTS, st.booleans())
def test_a_token_is_never_empty_and_holds_no_space(text, keep_case):
    for token in tokenize(text, keep_case):
        bare = token.removeprefix(GLUE)
        assert bare.split() == [bare] and GLUE not in bare


@pytest.mark.parametrize(
    "text",
    ["A dog 's black-and-white toy .", "They don't, can't; it's 50% & more!", "一只狗，在跑。"],
)
def test_a_model_that_repeats_a_caption_scores_as_that_caption(text):
    assert scoring_tokens(detokenize(tokenize(text))) == scoring_tokens(text)


@pytest.mark.parametrize(
    ("text", "other"),
    [
        ("İki kırmızı iskemle, ılık bir gün", "İKİ KIRMIZI İSKEMLE, ILIK BİR GÜN"),
        ("İki iskemle", "İki iskemle".lower()),
        ("Eine große Straße", "EINE GROSSE STRASSE"),
        ("ガラスのコップ2個(iPhone)。", "ｶﾞﾗｽのｺｯﾌﾟ２個（ｉＰｈｏｎｅ）｡"),
    ],
)
def test_case_and_width_do_not_change_a_score(text, other):
    assert scoring_tokens(text) == scoring_tokens(other)
