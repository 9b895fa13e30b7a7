"""Tuner: TFX's, with the `tuner_fn` that hands its artifacts to KerasTuner."""

import json
import tempfile
from pathlib import Path
from typing import Any

from tfx import components, types
from tfx.components.trainer.fn_args_utils import FnArgs
from tfx.components.tuner import executor as stock
from tfx.components.tuner.component import TunerFnResult
from tfx.dsl.components.base import base_component, executor_spec
from tfx.orchestration.portable.data_types import ExecutionInfo
from tfx.proto import trainer_pb2
from tfx.types import standard_artifacts, standard_component_specs
from tfx.types.component_spec import ChannelParameter

from captions.storage import atomic
from components import training_job
from components.artifacts import layout
from components.artifacts.cache_key import KeyDriver
from components.artifacts.types import Artifacts, EncodedExamples, as_examples, folder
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
    # Trials are compared, so all must start alike.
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
        examples = as_examples(folder(inputs, "examples"), like=inputs["examples"][0])
        properties = training_job.with_run_id(properties, self._context)
        with tempfile.TemporaryDirectory() as scratch:
            tuner = stock.search({**inputs, "examples": [examples]}, properties, scratch, False)
        stock.write_best_hyperparameters(tuner, outputs)
        best = tuner.get_best_hyperparameters()[0].values[NUMBER]
        trials = {"best": best, "trials": tuner.rows}
        atomic.write_json(folder(outputs, "tuner_results") / layout.TRIALS, trials)


class Driver(KeyDriver):
    VERSION = f"1, training {run.VERSION}"

    def observe(self, info: ExecutionInfo) -> dict[str, str]:
        config = json.loads(info.exec_properties["custom_config"])
        tried = TuneSettings.model_validate(config["tune"]).decoder_names
        return training_job.observe(info, [config["decoder"]["name"], *tried])


class Spec(standard_component_specs.TunerSpec):
    INPUTS = {
        **standard_component_specs.TunerSpec.INPUTS,
        "examples": ChannelParameter(type=EncodedExamples),
    }


class Tuner(components.Tuner):
    """Trains its trials under the Trainer's `checkpoints`, so the best is not trained twice."""

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)
    DRIVER_CLASS = Driver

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
        spec = self.SPEC_CLASS(
            examples=encoded,
            transform_graph=transform_graph,
            train_args=trainer_pb2.TrainArgs(),
            eval_args=trainer_pb2.EvalArgs(),
            tuner_fn=f"{__name__}.tuner_fn",
            custom_config=json.dumps(config | {"tune": tune.model_dump()}, sort_keys=True),
            best_hyperparameters=types.Channel(type=standard_artifacts.HyperParameters),
            tuner_results=types.Channel(type=standard_artifacts.TunerResults),
        )
        base_component.BaseComponent.__init__(self, spec)  # as the Trainer does
