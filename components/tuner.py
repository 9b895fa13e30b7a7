"""The Tuner step extends TFX's Tuner with a `tuner_fn` that runs trials with KerasTuner."""

import tempfile
from pathlib import Path
from typing import Any

from tfx import components, types
from tfx.components.trainer.fn_args_utils import FnArgs
from tfx.components.tuner import executor as stock
from tfx.components.tuner.component import TunerFnResult

from captions.storage import atomic
from components import training_job
from components.artifacts import layout
from components.artifacts.types import Artifacts, folder
from trainer.settings import DecoderSettings, ModelSettings, TrainSettings
from trainer.training import run
from trainer.training.job import Job
from trainer.tuning.halving import NUMBER, SuccessiveHalving
from trainer.tuning.settings import TuneSettings, in_section
from trainer.tuning.trials import TrialRunner


def tuner_fn(args: FnArgs) -> TunerFnResult:
    jobs, config = training_job.Jobs(args), args.custom_config
    settings = TuneSettings.model_validate(config["tune"])
    space = settings.for_model(jobs.family)
    as_given = {key: config[key.partition(".")[0]][key.partition(".")[2]] for key in space}
    # Turn off automatic warm starts, so that all trials start alike and can be compared.
    cold = {"warm_start": False} if jobs.train.warm_start == "auto" else {}

    def make_job(number: int, values: dict[str, Any]) -> Job:
        return jobs.make(
            jobs.model.changed(in_section(values, "model"), "model"),
            jobs.decoder.changed(in_section(values, "decoder"), "decoder"),
            jobs.train.changed(cold | in_section(values, "train"), "train"),
            f"trial-{number:0{len(str(settings.trials))}}",
        )

    oracle = SuccessiveHalving(space, as_given, settings.trials, settings.seed)
    return TunerFnResult(TrialRunner(oracle, make_job, args.working_dir), {})


class Executor(stock.Executor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        inputs, properties = training_job.for_stock_executor(inputs, properties, self._context)
        with tempfile.TemporaryDirectory() as scratch:
            tuner = stock.search(inputs, properties, scratch, False)
        stock.write_best_hyperparameters(tuner, outputs)
        best = tuner.get_best_hyperparameters()[0].values[NUMBER]
        trials = {"best": best, "trials": tuner.rows}
        atomic.write_json(folder(outputs, "tuner_results") / layout.TRIALS, trials)


class Tuner(training_job.TrainingComponent, components.Tuner):
    """A step that searches hyperparameters. The Trainer can reuse its trials' `checkpoints`."""

    VERSION = f"1, training {run.VERSION}"
    EXECUTOR = Executor
    SPEC_CLASS = components.Tuner.SPEC_CLASS

    def __init__(
        self,
        encoded: types.BaseChannel,
        transform_graph: types.BaseChannel,
        model: ModelSettings,
        decoder: DecoderSettings,
        train: TrainSettings,
        tune: TuneSettings,
        checkpoints: Path,
        serving: Path | None = None,
        tensorboard: Path | None = None,
    ) -> None:
        config = training_job.common_config(
            model, decoder, train, checkpoints, serving, tensorboard
        )
        super().__init__(
            config | {"tune": tune.model_dump()},
            examples=encoded,
            transform_graph=transform_graph,
            tuner_fn=f"{__name__}.tuner_fn",
        )
