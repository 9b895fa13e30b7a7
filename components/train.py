"""The Trainer step extends TFX's Trainer with a `run_fn` that calls the trainer package."""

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
from trainer.training.job import Job


def _warn_of_unknown_words(spec: ModelSpec, records: list[Record]) -> None:
    counts = count_words((text for record in records for text in record.captions), spec.keep_case)
    warning = unknown_warning(len(spec.words), unknown_rate(counts, spec.words))
    if warning and family(spec.backbone.model).has_fixed_words:
        progress.warn(warning)


def run_fn(args: FnArgs) -> None:
    jobs, config = training_job.Jobs(args), args.custom_config
    ensemble, members = EnsembleSettings.model_validate(config["ensemble"]), []
    for n, recipe in enumerate(ensemble.recipes(jobs.decoder, jobs.train)):
        part = f"member-{n + 1}" if ensemble.members else ""
        members.append(replace(jobs.make(jobs.model, *recipe, part), member=n))
    job, *others = members
    _warn_of_unknown_words(job.spec, jobs.held_out.fair)
    for number, member in enumerate(members, 1):
        if others:
            progress.say(f"Ensemble member {number} of {len(members)}: {member.spec.decoder.name}.")
        run.train(member)
        machine.release_memory()
    search, model = SearchSettings.model_validate(config["search"]), Path(args.serving_model_dir)
    about, photo_ids = _for_the_card(jobs, job, config), jobs.encoded.captions.photo_ids()
    saved_model.export(job, search, model, about, photo_ids, jobs.held_out.trained, others)
    used = [str(path) for member in members for path in run.folders(member)]
    atomic.write_json(Path(args.model_run_dir) / layout.CHECKPOINTS, used)


def _for_the_card(jobs: training_job.Jobs, job: Job, config: dict[str, Any]) -> dict[str, Any]:
    spec, captions = job.spec, jobs.encoded.captions
    settings = {
        "confidence": config["confidence"],
        "model": spec.settings.model_dump(exclude={"weights"}),
        "encoder": spec.backbone.encoder.model_dump(exclude={"weights"}),
        "decoder": spec.decoder.model_dump(),
        "train": job.settings.model_dump(),
        "vocabulary": jobs.vocabulary.model_dump(),
        **({"ensemble": config["ensemble"]} if config["ensemble"]["members"] else {}),
    }
    data = {
        "fingerprint": captions.summary["fingerprint"],
        "verdicts": sum(captions.summary["reviews"][name] for name in ("corrected", "accepted")),
        "taught": sum(record.is_taught for record in job.train),
        "synthetic": captions.summary["synthetic"],
        **baseline.profile(captions, spec.words, spec.keep_case),
    }
    return {"settings": settings, "data": data}


class Executor(stock.GenericExecutor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        inputs, properties = training_job.for_stock_executor(inputs, properties, self._context)
        try:
            super().Do(inputs, outputs, properties)
        finally:
            machine.release_memory()


class Trainer(training_job.TrainingComponent, components.Trainer):
    """A step that trains a model and exports a SavedModel. A retry resumes from `checkpoints`.

    The `model` settings must match the ImageEncoder's. A warm start takes its weights from the
    folder `serving`. The folder `tensorboard` gets links to the logs. The exported model publishes
    no caption until it is calibrated; the `confidence` settings are stored in it for that step.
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
