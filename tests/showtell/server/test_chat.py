"""`serve` as an OpenAI-compatible endpoint, called by the official client."""

import base64
from pathlib import Path

import openai
import pytest

from captions.synthetic import draw_scene
from showtell.server import Server, access, web
from showtell.server.app import MAX_UPLOAD_BYTES
from tests import webhook_server
from tests.showtell.server.test_serve import call

PHOTO, OTHER = draw_scene(3).jpeg, draw_scene(9).jpeg
TOKEN = "the-servers-token"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def serving(model):
    with Server("cap", web.HOST, 0, access.guard(web.HOST, TOKEN, False), 10**8) as server:
        server.load(model)
        yield openai.OpenAI(base_url=f"{server.url}/v1", api_key=TOKEN, max_retries=0)


@pytest.fixture(scope="module")
def client(onnx_export):
    yield from serving(Path(onnx_export["path"]))


@pytest.fixture
def shop_client(context_model):
    yield from serving(context_model)


def image(photo):
    url = photo
    if isinstance(photo, bytes):
        url = f"data:image/jpeg;base64,{base64.b64encode(photo).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def user(*photos, text="What is in this photo?"):
    return {"role": "user", "content": [{"type": "text", "text": text}, *map(image, photos)]}


def ask(client, *messages, **more):
    return client.chat.completions.create(model="cap", messages=messages, **more)


def test_a_completion_is_the_answer_of_the_caption_route(client):
    expected = call(str(client.base_url.join("/caption")), data=PHOTO, headers=BEARER).json()
    assert [model.id for model in client.models.list()] == ["cap"]
    history = [{"role": "system", "content": "Be brief."}, user(OTHER)]
    history += [{"role": "assistant", "content": "a square"}]
    answer = ask(client, *history, user(PHOTO), temperature=0.8, max_tokens=4096)
    openai.types.chat.ChatCompletion.model_validate(answer.to_dict())  # the client does not
    [choice] = answer.choices
    assert (choice.message.content, choice.finish_reason) == (expected.pop("caption"), "stop")
    assert answer.model_extra == expected and {"decision", "confidence"} <= expected.keys()


def test_a_stream_gives_the_same_caption_and_decision(client):
    whole = ask(client, user(PHOTO))
    chunks = list(ask(client, user(PHOTO), stream=True, stream_options={"include_usage": True}))
    for chunk in chunks:
        openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict())
        assert chunk.model_extra == whole.model_extra
    assert [len(chunk.choices) for chunk in chunks] == [1, 1, 0] and chunks[-1].usage
    with client.chat.completions.stream(model="cap", messages=[user(PHOTO)]) as stream:
        [choice] = stream.get_final_completion().choices
    assert choice.message.content == whole.choices[0].message.content
    assert choice.finish_reason == "stop"


def test_a_token_limit_cuts_the_caption_and_sends_it_to_review(client):
    answer = ask(client, user(PHOTO), max_completion_tokens=2)
    [choice] = answer.choices
    assert (len(choice.message.content.split()), choice.finish_reason) == (2, "length")
    assert (answer.decision, answer.reason) == ("review", "cut short")


def test_context_comes_from_a_field_or_from_lines_of_the_message(shop_client):
    typed = ask(shop_client, user(PHOTO, text="Note: a title, please\nbrand: Puma\ngender: Men"))
    given = ask(
        shop_client, user(PHOTO), extra_body={"context": {"brand": "Puma", "gender": "Men"}}
    )
    assert typed.choices == given.choices and "Puma Men" in typed.choices[0].message.content
    with pytest.raises(openai.BadRequestError, match='a line "gender: VALUE"'):
        ask(shop_client, user(PHOTO, text="brand: Puma"))


def test_no_url_is_fetched(client, monkeypatch):
    connections = []
    monkeypatch.setattr(
        webhook_server.HTTPServer, "verify_request", lambda *given: connections.append(given)
    )
    with webhook_server.listening() as (url, _):
        with pytest.raises(openai.BadRequestError, match="fetches no URLs"):
            ask(client, user(url))
        assert ask(client, user(url), {"role": "assistant"}, user(PHOTO)).choices
    assert connections == []


def test_errors_have_openais_shape(client):
    for messages, more, sentence in [
        ([user()], {}, "it has 0"),
        ([user(PHOTO), {"role": "assistant", "content": "a"}, user()], {}, "it has 0"),
        ([user(PHOTO, OTHER)], {}, "it has 2"),
        ([user(b"no photo")], {"stream": True}, "it is not a photo"),
        ([user("data:image/png;base64,é")], {}, "standard base64"),
        ([user(PHOTO)], {"n": 2}, "invalid at n:"),
        ([user(PHOTO)], {"response_format": {"type": "json_object"}}, "at response_format"),
        ([user(PHOTO)], {"extra_body": {"context": {"brand": "Puma"}}}, "takes no context"),
        ([{"role": "user", "content": 3}], {}, "at messages: 0: content"),
    ]:
        with pytest.raises(openai.BadRequestError) as refused:
            ask(client, *messages, **more)
        assert sentence in refused.value.body["message"]
        assert refused.value.type == "invalid_request_error"
    stranger = client.with_options(api_key="another")
    for attempt in (stranger.models.list, lambda: ask(stranger, user(PHOTO))):
        with pytest.raises(openai.AuthenticationError) as refused:
            attempt()
        assert refused.value.code == "invalid_api_key"
    for body, status in [(b"{", 400), (b"[]", 400), (bytes(MAX_UPLOAD_BYTES + 1), 413)]:
        answer = call(f"{client.base_url}chat/completions", data=body, headers=BEARER)
        assert answer.status_code == status and answer.json()["error"]["message"]
