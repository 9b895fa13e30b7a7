"""Trainer: TFX's, with the `run_fn` that hands its artifacts to the trainer package."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tfx import components, types
from tfx.components.trainer import executor as stock
from tfx.components.trainer.fn_args_utils import FnArgs

from captions import progress
from captions.storage import atomic
from captions.text.vocabulary import count_words, unknown_rate, unknown_warning
from components import baseline, training_job
from components.artifacts import layout
from components.artifacts.types import Artifacts
from trainer.confidence.settings import ConfidenceSettings
from trainer.data.records import Record
from trainer.decoders.members import EnsembleSettings
from trainer.export import saved_model
from trainer.hardware import machine
from trainer.model.family import family
from trainer.model.interface import ModelSpec
from trainer.settings import DecoderSettings, ModelSettings, SearchSettings, TrainSettings
from trainer.training import run


def _warn_of_unknown_words(spec: ModelSpec, records: list[Record]) -> None:
    counts = count_words((text for record in records for text in record.captions), spec.keep_case)
    warning = unknown_warning(len(spec.words), unknown_rate(counts, spec.words))
    if warning and family(spec.backbone.model).has_fixed_words:
        progress.warn(warning)


def run_fn(args: FnArgs) -> None:
    jobs, config = training_job.Jobs(args), args.custom_config
    encoded, held_out = jobs.encoded, jobs.held_out
    ensemble = EnsembleSettings.model_validate(config["ensemble"])
    job, *others = members = [
        replace(
            jobs.make(jobs.model, *recipe, f"member-{n + 1}" if ensemble.members else ""), member=n
        )
        for n, recipe in enumerate(ensemble.recipes(jobs.decoder, jobs.train))
    ]
    _warn_of_unknown_words(job.spec, held_out.fair)
    for member in members:
        if others:
            progress.say(
                f"Member {member.member + 1} of {len(members)}: {member.spec.decoder.name}."
            )
        run.train(member)
        machine.release_memory()
    spec, search = job.spec, SearchSettings.model_validate(config["search"])
    confidence = ConfidenceSettings.model_validate(config["confidence"])
    about: dict[str, Any] = {
        "settings": {
            "confidence": confidence.model_dump(),
            "model": spec.settings.model_dump(exclude={"weights"}),
            "encoder": spec.backbone.encoder.model_dump(exclude={"weights"}),
            "decoder": spec.decoder.model_dump(),
            "train": job.settings.model_dump(),
            "vocabulary": jobs.vocabulary.model_dump(),
            **({"ensemble": ensemble.model_dump()} if others else {}),
        },
        "data": {
            "fingerprint": encoded.captions.summary["fingerprint"],
            "verdicts": sum(
                encoded.captions.summary["reviews"][n] for n in ("corrected", "accepted")
            ),
            "synthetic": encoded.captions.summary["synthetic"],
            **baseline.profile(encoded.captions, spec.words, spec.keep_case),
        },
    }
    model = Path(args.serving_model_dir)
    photo_ids = encoded.captions.photo_ids()
    saved_model.export(job, search, model, about, photo_ids, held_out.trained, others)
    used = [str(path) for member in members for path in run.folders(member)]
    atomic.write_json(Path(args.model_run_dir) / layout.CHECKPOINTS, used)


class Executor(stock.GenericExecutor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        inputs, properties = training_job.for_stock_executor(inputs, properties, self._context)
        try:
            super().Do(inputs, outputs, properties)
        finally:
            machine.release_memory()


class Trainer(training_job.TrainingComponent, components.Trainer):
    """Trains under `checkpoints`, where a retry resumes, and exports a SavedModel.

    `serving` is where a warm start looks for its model. `model` must be the ImageEncoder's.
    `tensorboard` gets a link to each training's logs, named after the run. The model publishes
    nothing until a Calibrator, which takes `confidence` from it unless given its own, has run.
    """

    VERSION = f"2, training {run.VERSION}, export {saved_model.VERSION}"
    EXECUTOR = Executor
    SPEC_CLASS = components.Trainer.SPEC_CLASS

    def __init__(
        self,
        encoded: types.BaseChannel,
        transform_graph: types.BaseChannel,
        decoder: DecoderSettings,
        train: TrainSettings,
        search: SearchSettings,
        checkpoints: Path,
        serving: Path | None = None,
        model: ModelSettings | None = None,
        confidence: ConfidenceSettings | None = None,
        ensemble: EnsembleSettings | None = None,
        tensorboard: Path | None = None,
    ) -> None:
        model = model or ModelSettings()
        config = {
            **training_job.common_config(model, decoder, train, checkpoints, serving, tensorboard),
            "ensemble": (ensemble or EnsembleSettings()).model_dump(),
            "search": search.with_defaults(family(model.name).defaults, "search").model_dump(),
            "confidence": (confidence or ConfidenceSettings()).model_dump(),
        }
        function = f"{__name__}.run_fn"
        super().__init__(config, examples=encoded, transform_graph=transform_graph, run_fn=function)
