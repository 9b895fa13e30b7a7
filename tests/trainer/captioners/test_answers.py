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
        f"It has four legs, so it is a dog.\n<answer>{DOG}</answer>\nI hope that this helps.",
        f"<think>1. Legs.\n2. A tail.</think>{DOG}",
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
        "A mug with the words “I can’t help it” on its side.",
        "Sorry Board Game, Family Edition",
        "Sorry! Board Game",
        "I Can't Adult Today Mug, 11 Oz",
        "A man who is unable to help watches a fire.",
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
        (completion("I'm Sorry, I Can't Help With That"), "refused"),
        (completion("I do not see an image."), "refused"),
        (completion("Unable to describe this photo."), "refused"),
        (completion("It seems that no image was provided."), "refused"),
        (completion("Please upload the photo that you want captioned."), "refused"),
        (completion("A dog runs across", "length"), "cut short"),
        (completion("A dog runs across", "MAX_TOKENS"), "cut short"),
        (completion("Here are two captions:\n\n1. A dog runs.\n2. A dog plays."), "a list"),
        (completion("Thinking process:\n* It has legs.\n* It runs.\n\nA dog runs."), "reasoning"),
        (completion("<answer>A dog runs across"), "markup"),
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
