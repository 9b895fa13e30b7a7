"""Set up a remote `openai:NAME` model with the prompt and calibration that the home stores."""

import json
import shlex
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from captions import progress
from captions.errors import ShowtellError
from captions.evidence import authorship
from captions.metrics.facts import words
from captions.readers.mappings.values import as_list
from captions.storage import atomic
from components.artifacts import layout
from pipeline.home import migration
from pipeline.home.folder import Home
from trainer.captioners.captioner import Captioner
from trainer.captioners.endpoint.captioner import EndpointCaptioner
from trainer.captioners.endpoint.prompt import Example
from trainer.captioners.kinds import LazyCaptioner, open_captioner
from trainer.settings import ModelSettings
from trainer.stored.card import ModelCard
from trainer.stored.certificates import Certificates

if TYPE_CHECKING:
    from pipeline.config.settings import Config

EXAMPLES_FILE = "style-examples.json"
EXAMPLES = 5
_LONGEST_EXAMPLE = 400  # characters
_MOST_CANDIDATES = 2000  # captions, each of which is looked for among all the held-out ones


def in_home(
    name: str, home: Home, config: "Config | None" = None, given: Iterable[str] = ()
) -> LazyCaptioner:
    """Open a remote OpenAI-compatible model, with the prompt and calibration saved in the home.

    `config` may override the prompt. `given` names more table columns to send with each photo.
    """
    served, asked = home.served_card(), config.as_set() if config else {}
    remembered = migration.remembered(home).get("model.prompt", ModelSettings().prompt)
    prompt = asked.get("model", {}).get("prompt", remembered)
    usual = served.context if served else home.reading.get("context", [])
    columns = list(dict.fromkeys([*asked.get("data", {}).get("context", usual), *given]))
    has_checker = served and served.alternatives and not served.onnx
    card = open_captioner(
        name,
        ModelSettings(prompt=prompt),
        columns=columns,
        examples=_examples(home),
        home=home.path,
        checker=home.served_model() if has_checker else None,
    ).card
    certificates = Certificates(home.path)
    card = certificates.applied(card)
    promised = [each for each in certificates.of_its_kind(card) if each.promise]
    if promised and not card.calibration:
        what = _change(promised[-1], card)
        certify = shlex.join(["showtell", "certify", "--model", name, "--home", str(home.path)])
        if prompt != remembered:
            certify += " --set " + shlex.quote(f"model.prompt={prompt}")
        progress.warn(
            f"The earlier promise of {name} does not hold, because {what} changed. Its captions go "
            f"to review until `{certify}` has earned a new one."
        )

    def load() -> Captioner:
        if not home.exists:
            home.create()
            progress.say(f"Created the home {home.path}, to cache the endpoint's answers.")
        return EndpointCaptioner(card)

    return LazyCaptioner(name, card, load)


def with_checker(card: ModelCard, checker: Path | None) -> LazyCaptioner:
    """Return a remote model whose captions are scored by the local model in `checker`, if any."""
    assert card.endpoint
    endpoint = card.endpoint.model_copy(update={"checker": str(checker) if checker else None})
    card = card.model_copy(update={"endpoint": endpoint})
    return LazyCaptioner(card.model, card, lambda: EndpointCaptioner(card))


def remember_prompt(home: Home, prompt: str) -> None:
    home.reload()
    home.write_marker(remembered=migration.remembered(home) | {"model.prompt": prompt})
    progress.say("This prompt is now the home's model.prompt, which later runs also use.")


def _change(before: ModelCard, now: ModelCard) -> str:
    assert before.endpoint and now.endpoint
    if before.weights_id == now.weights_id:
        return "the served model, whose Checker gives the confidence,"
    parts = {"address": "its URL", "prompt": "the prompt", "examples": "the examples of style"}
    differing = (n for n in parts if getattr(before.endpoint, n) != getattr(now.endpoint, n))
    return " and ".join(map(parts.__getitem__, differing)) or "the prompt's context or wording"


def _examples(home: Home) -> list[Example]:
    """Return the example captions for a remote model's prompt, choosing them on first use.

    Changing them would void the model's certified precision and its cached answers. So an example
    is replaced only when it leaves the training data, or becomes a held-out caption.
    """
    path, kept, checked_with = home.path / EXAMPLES_FILE, [], None
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = layout.read(path)
        kept, checked_with = [(text, row) for text, row in stored["examples"]], stored["data"]
    try:
        shards = _caption_shards(home)
        summary = layout.read(shards / layout.SUMMARY) if shards else {}
        if not shards or summary.get("synthetic") or summary["content"] == checked_with:
            return kept
        chosen = _chosen(shards, kept, home)
    # A serving-only install has no ML Metadata, and a pruned run has no shards.
    except (ModuleNotFoundError, ShowtellError, OSError, ValueError, KeyError) as error:
        if not kept:
            progress.warn(
                "The prompt has no example captions, because the home's training captions cannot "
                f"be read: {error}"
            )
        return kept
    if kept and chosen != kept:
        progress.warn(
            "The data changed the prompt's example captions, so photos will be sent again to the "
            "endpoint."
        )
    with suppress(OSError):  # the home may be read-only
        atomic.write_json(path, {"data": summary["content"], "examples": chosen})
    return chosen


def _caption_shards(home: Home) -> Path | None:
    if not (home.exists and home.runs.exists()):
        return None
    from pipeline.home.metadata import Metadata

    metadata = Metadata(home)
    for run in sorted(metadata.runs(), key=lambda run: (run.finished, run.started), reverse=True):
        if (step := metadata.steps(run.id).get("CaptionExampleGen")) and step.state != "failed":
            return step.outputs["captions"]
    return None


def _chosen(shards: Path, kept: list[Example], home: Home) -> list[Example]:
    """Choose example captions that people wrote for training photos, keeping earlier choices."""
    held_out = {
        _spaced(caption)
        for split in ("eval", "test")
        for _, row in layout.records(shards, split)
        for caption in as_list(row["captions"])
    }
    rows = [row for _, row in layout.records(shards, "train") if not row.get("taught")]
    trained = {caption for row in rows for caption in as_list(row["captions"])}
    still_trained = ((caption, row) for caption, row in kept if caption in trained)
    new = (
        (caption, json.loads(row.get("labels") or "{}"))
        for row in rows[:_MOST_CANDIDATES]
        for caption in as_list(row["captions"])[:1]
        if not authorship.is_a_models(home.path, row["hash"], caption)
    )
    chosen: dict[str, Example] = {}
    for caption, labels in chain(still_trained, new):
        text = _spaced(caption)
        if len(text) <= _LONGEST_EXAMPLE and not any(other in text for other in held_out):
            chosen.setdefault(text, (caption, labels))
        if len(chosen) == EXAMPLES:
            break
    return list(chosen.values())


def _spaced(caption: str) -> str:
    """Normalise a caption and pad it with spaces, so that `in` matches only whole words."""
    return f" {' '.join(words(caption))} "
