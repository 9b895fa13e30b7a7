"""BaselineCheck: before the expensive steps, does the served model load, and has the data moved?"""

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
from trainer.stored import card


def profile(
    captions: CaptionShards, vocabulary: Iterable[str], keep_case: bool
) -> dict[str, float]:
    """The training split in three figures, as a model with this vocabulary sees it."""
    train, counts = captions.summary["splits"]["train"], captions.word_counts(keep_case)
    return {
        "photos": train["images"],
        "mean_length": sum(counts.values()) / train["captions"],
        "unknown_rate": unknown_rate(counts, vocabulary),
    }


def compare(
    then: dict[str, float], now: dict[str, float], limits: ValidationSettings
) -> list[dict[str, Any]]:
    """One entry per figure, with a sentence, and whether it passed its limit."""
    unknown = now["unknown_rate"] - then["unknown_rate"]
    length = abs(now["mean_length"] / then["mean_length"] - 1)
    photos = 1 - now["photos"] / then["photos"]
    changes = [
        ("unknown_rate", "unknown words {:.1%} to {:.1%}", unknown, "max_unknown_rate_rise"),
        ("mean_length", "caption length {:.1f} to {:.1f}", length, "max_length_change"),
        ("photos", "training photos {:,} to {:,}", photos, "max_photo_drop"),
    ]
    entries = []
    for name, wording, change, setting in changes:
        limit = getattr(limits, setting)
        exceeded = limit is not None and change > limit
        sentence = wording.format(then[name], now[name])
        if exceeded:
            sentence += f", past validation.{setting} = {limit:g}"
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
            entries = compare(about.data, now, limits)
            changes = "; ".join(entry["sentence"] for entry in entries)
            if any(entry["exceeded"] for entry in entries):
                raise InputError(f"The data has drifted from the served model's: {changes}.")
            progress.say(f"Since the served model's data: {changes}.")
        atomic.write_json(folder(outputs, "drift") / layout.DRIFT, entries)


class BaselineCheck(Component):
    """Reports drift against the model served from `serving`, and fails past a limit."""

    VERSION = "1"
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
