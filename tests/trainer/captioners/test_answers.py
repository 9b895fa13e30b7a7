"""What is taken for a caption in an endpoint's answer."""

import pytest

from tests.endpoint_server import completion
from trainer.captioners.endpoint.answers import MOST_TOKENS, caption_in

DOG = "A dog runs."


@pytest.mark.parametrize(
    "content",
    [
        f" {DOG}\n",
        f"<think>It has four legs.\nI can't identify the breed.</think>\n\n{DOG}",
        f"The template opened the tag.</think>{DOG}",
        f"<thinking>a</thinking><reasoning>b</reasoning><answer>{DOG}</answer>",
        f"[THINK]Four legs.[/THINK]{DOG}",
        f"<|channel|>analysis<|message|>Legs.<|end|><|channel|>final<|message|>{DOG}",
        f"<|begin_of_box|>{DOG}<|end_of_box|>",
        f"Here is a caption for the photo:\n\n“{DOG}”",
        f"**Caption:** {DOG}",
        f'```json\n{{"brand": "Puma", "caption": "{DOG}"}}\n```',
        [{"type": "thinking", "thinking": "Legs."}, {"type": "text", "text": DOG}],
    ],
)
def test_reasoning_and_wrapping_are_left_out(content):
    assert caption_in(completion(content)) == {"caption": DOG}


@pytest.mark.parametrize(
    "caption",
    [
        'A woman holds a sign that reads "I can\'t breathe".',
        '"Stop" is painted above "Go"',
        "Sorry Board Game, Family Edition",
        "Here the river bends: a mill stands on its bank.",
        "Shoes for children < 5 years and > 2",
        "501",
        "Ein Hund läuft über die Wiese.",
        "一只狗在草地上奔跑。",
    ],
)
def test_a_caption_stays_as_it_is(caption):
    assert caption_in(completion(caption)) == {"caption": caption}


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (completion(None, refusal="No."), "refused"),
        (completion(DOG, "content_filter"), "refused"),
        (completion("I’m sorry, but I can’t help with that."), "refused"),
        (completion("I cannot identify people in images."), "refused"),
        (completion("I'm unable to view images."), "refused"),
        (completion("That is a real person, so I won't identify them."), "refused"),
        (completion("<think>No.</think>Sorry, that is not possible."), "refused"),
        (completion("Es tut mir leid, das kann ich nicht."), "refused"),
        (completion("A dog runs across", "length"), "cut short"),
        (completion(DOG) | {"usage": {"completion_tokens": MOST_TOKENS}}, "cut short"),
        (completion("<think>It has four legs, so"), "reasoning"),
        (completion('<scratchpad kind="a">Legs.'), "reasoning"),
        (completion('{"description": "a dog"}'), "markup"),
        (completion("<think>It has four legs.</think>"), "empty"),
        (completion(None, reasoning_content="It has four legs."), "empty"),
        (completion(" ... "), "empty"),
        (completion("dog " * 2000), "too long"),
    ],
)
def test_what_is_no_caption(answer, why):
    assert why in caption_in(answer)["error"]
