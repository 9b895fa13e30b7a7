"""The BaselineCheck step checks that the served model loads, and measures data drift."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tfx import types
from tfx.dsl.components.base import base_executor
from tfx.orchestration.portable.data_types import ExecutionInfo
from tfx.types import standard_artifacts

from captions import progress
from captions.errors import InputError
from captions.storage import atomic
from captions.text.vocabulary import unknown_rate
from components.artifacts import layout
from components.artifacts.encoded import CaptionShards
from components.artifacts.serving import Serving
from components.artifacts.types import Artifacts, DataDrift, folder, shards
from components.base import Component
from components.gate.predictions import is_usable
from components.settings import ValidationSettings
from trainer.model.family import family
from trainer.registry import MODELS
from trainer.stored import card


def profile(
    captions: CaptionShards, vocabulary: Iterable[str], keep_case: bool
) -> dict[str, float]:
    """Return the training split's photo count, mean caption length and unknown-word rate."""
    train, counts = captions.summary["splits"]["train"], captions.word_counts(keep_case)
    return {
        "photos": train["images"],
        "mean_length": sum(counts.values()) / train["captions"],
        "unknown_rate": unknown_rate(counts, vocabulary),
    }


def compare(
    then: dict[str, float], now: dict[str, float], limits: ValidationSettings, has_fixed_words: bool
) -> list[dict[str, Any]]:
    """Compare statistics of the old and new training data, and flag changes beyond `limits`."""
    unknown = now["unknown_rate"] - then["unknown_rate"]
    length = abs(now["mean_length"] / then["mean_length"] - 1)
    photos = 1 - now["photos"] / then["photos"]
    changes = [
        ("unknown_rate", "unknown words", ".1%", unknown, "max_unknown_rate_rise"),
        ("mean_length", "words per caption", ".1f", length, "max_length_change"),
        ("photos", "training photos", ",", photos, "max_photo_drop"),
    ]
    if not has_fixed_words and limits.max_unknown_rate_rise is None:
        del changes[0]  # a pretrained model can write any word
    entries = []
    for name, title, form, change, setting in changes:
        limit = getattr(limits, setting)
        exceeded = limit is not None and change > limit
        sentence = f"{title} went from {then[name]:{form}} to {now[name]:{form}}"
        if exceeded:
            sentence += f", a larger change than validation.{setting}={limit:g} allows"
        figures = {"name": name, "served": then[name], "now": now[name]}
        entries.append({**figures, "exceeded": exceeded, "sentence": sentence})
    return entries


class Executor(base_executor.BaseExecutor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        served = Serving(Path(properties["serving"])).current()
        entries = []
        if served and is_usable(served, bool(properties["skip_broken"])):
            about, captions = card.read_card(served.path), CaptionShards(folder(inputs, "captions"))
            now = profile(captions, card.vocabulary(served.path), about.keep_case)
            limits = ValidationSettings.model_validate_json(properties["limits"])
            has_fixed_words = about.model in MODELS and family(about.model).has_fixed_words
            entries = compare(about.data, now, limits, has_fixed_words)
            changes = "; ".join(entry["sentence"] for entry in entries)
            if any(entry["exceeded"] for entry in entries):
                raise InputError(
                    f"The data has drifted from the served model's training data: {changes}. If "
                    "you expected this change, raise the limit in the `validation` settings."
                )
            progress.say(f"Compared with the served model's training data: {changes}.")
        atomic.write_json(folder(outputs, "drift") / layout.DRIFT, entries)


class BaselineCheck(Component):
    """A step that reports drift from the served model's training data, and fails above a limit."""

    VERSION = "2"
    EXECUTOR = Executor
    INPUTS = {"captions": standard_artifacts.Examples}
    OUTPUTS = {"drift": DataDrift}

    def __init__(
        self,
        captions: types.BaseChannel,
        serving: Path,
        limits: ValidationSettings,
        skip_broken: bool = False,
    ) -> None:
        super().__init__(
            captions=shards(captions, "captions"),
            serving=serving,
            limits=limits.model_dump_json(),
            skip_broken=skip_broken,
        )

    @classmethod
    def observe(cls, info: ExecutionInfo) -> dict[str, str]:
        return {"served": Serving(Path(info.exec_properties["serving"])).state()}
