"""This module builds the TFX pipeline for every runner, giving each step only its settings."""

from tfx.components import StatisticsGen
from tfx.orchestration.pipeline import Pipeline

from components.baseline import BaselineCheck
from components.calibrator import Calibrator
from components.evaluator import Evaluator
from components.example_gen import CaptionExampleGen
from components.image_encoder import ImageEncoder
from components.importer import ImportHome
from components.pusher import Pusher
from components.train import Trainer
from components.transform import Transform
from components.validation import ExampleValidator, ImportSchemaGen
from pipeline.config.settings import Config
from pipeline.home.folder import Home


def build(config: Config, home: Home, push: bool = True, tune: bool = False) -> Pipeline:
    """Build the pipeline. With `tune`, a Tuner replaces the Trainer and the steps after it."""
    serving = home.serving.folder
    data = config.data.model_copy(update={"path": config.data.path or str(home.scenes)})

    known = ImportHome(data, data.path == str(home.scenes), home.splits_file, home.reviews)
    keep_case = config.vocabulary.keep_case
    example_gen = CaptionExampleGen(
        data, home.skipped_list, keep_case, state=known.outputs["state"]
    )
    examples, captions = example_gen.outputs["examples"], example_gen.outputs["captions"]

    schema_gen = ImportSchemaGen(config.validation.schema_file)
    schema = schema_gen.outputs["schema"]
    statistics = StatisticsGen(captions)
    validator = ExampleValidator(statistics.outputs["statistics"], schema)
    baseline = BaselineCheck(captions, serving, config.validation, config.gate.skip_broken_baseline)
    transform = Transform(captions, schema, config.vocabulary)
    transform.add_upstream_node(validator)

    grid = config.needs_grid(tune)
    encoder = ImageEncoder(examples, captions, config.encoder, home.features, grid, config.model)
    encoder.add_upstream_nodes([baseline, transform])  # validate the data before encoding it
    encoded, words = encoder.outputs["encoded"], transform.outputs["transform_graph"]

    steps = [known, example_gen, schema_gen, statistics, validator, baseline, transform, encoder]
    if tune:
        from components.tuner import Tuner

        settings = config.model, config.decoder, config.train, config.tune
        steps.append(Tuner(encoded, words, *settings, home.checkpoints, serving, home.tensorboard))
        return Pipeline("showtell", str(home.artifacts), components=steps, enable_cache=True)

    trainer = Trainer(
        encoded,
        words,
        config.decoder,
        config.train,
        config.search,
        home.checkpoints,
        serving,
        config.model,
        ensemble=config.ensemble,
        tensorboard=home.tensorboard,
    )
    trained = trainer.outputs["model"]
    calibrator = Calibrator(
        encoded, trained, home.predictions, config.confidence, home.reviews, serving
    )
    model = calibrator.outputs["model"]
    evaluator = Evaluator(encoded, model, config.gate, serving, home.predictions, home.reviews)

    steps += [trainer, calibrator, evaluator]
    if push:
        steps.append(Pusher(model, evaluator.outputs["blessing"], serving))
    return Pipeline("showtell", str(home.artifacts), components=steps, enable_cache=True)
