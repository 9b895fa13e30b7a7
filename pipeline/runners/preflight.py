"""Refuse a run that cannot work, and say what one will cost, before the expensive imports."""

from pathlib import Path
from typing import NamedTuple

from captions import progress, synthetic
from captions.errors import InputError
from captions.readers import dataset
from components.beam.storage import files_for
from pipeline.config.settings import Config
from pipeline.home.folder import Home
from pipeline.runners import choice, cost
from trainer.backbone import Backbone, locate
from trainer.cluster import members
from trainer.data.features import FeatureStore
from trainer.registry import MODELS

SCENES = 1500


class Plan(NamedTuple):
    config: Config  # for the kind of model that was chosen
    backbone: Backbone
    data: cost.DataSize


def check(config: Config, home: Home, tuning: bool = False) -> Plan:
    """Reads the annotations, chooses the kind of model and finds its weights. Writes nothing."""
    if config.data.path is None:
        _protect_real_model(home)
        data = cost.DataSize(SCENES, captions=SCENES)
    else:
        # CaptionExampleGen gives the warnings.
        photos = dataset.load(config.data, files_for(config.data.path), warn=False).photos
        data = cost.size_of(photos, config.data)
    if (schema := config.validation.schema_file) and not Path(schema).is_file():
        raise InputError(f"validation.schema_file is {schema}, and there is no such file.")
    if members.find(config.machines) and any(
        getattr(phase, "train_batch_norm", False) for phase in config.train.phases
    ):
        raise InputError("A phase with train_batch_norm cannot train across machines.")
    grid = config.needs_grid(tuning)
    if config.beam:
        from pipeline.runners import beam_options

        beam_options.check(config.beam)
    config = choice.choose(config, home, data)
    if tuning and members.find(config.machines):
        raise InputError("`showtell tune` runs on one machine. Leave out `machines` and TF_CONFIG.")
    if tuning and "model" in config.tune.space and not MODELS[config.model.kind].pretrained:
        raise InputError(
            "tune.space.model is only for a pretrained model. Add --config pretrained."
        )
    backbone = locate(config.model, config.encoder, grid)
    if shortage := cost.memory_shortage(config, backbone, data):
        raise InputError(f"{shortage} `--set model.name=scratch` needs less.")
    return Plan(config, backbone, data)


def begin(config: Config, home: Home) -> None:
    """Note the choice of model in the home, and draw the scenes of a run that has no data."""
    home.note_model(config.data.path and config.model.name)
    if config.data.path is None:
        progress.say(f"No data was given, so this run learns from {SCENES:,} synthetic scenes.")
        synthetic.write_scenes(home.scenes, SCENES)


def estimate(plan: Plan, home: Home, tuning: bool = False) -> None:
    """Say how long the run should take on this machine. This one imports TensorFlow."""
    from trainer import cuda, devices

    if not devices.configure() and cuda.has_driver() and not cuda.is_hidden():
        progress.warn(f"TensorFlow sees no GPU, so this runs on the CPU. {cuda.why_no_gpu()}")
    config, backbone, data = plan
    if config.data.path is not None:
        stored = len(FeatureStore(home.features / backbone.feature_key, backbone.grid_size))
        trainings = config.tune.trainings if tuning else 1 + len(config.ensemble.members)
        cost.announce(config, backbone, data, stored, trainings)


def _protect_real_model(home: Home) -> None:
    """On synthetic scenes a toy would beat any real model, and be served in its place."""
    if not home.serving.current():
        return
    from pipeline.home.metadata import Metadata

    if any(r.config["data"]["path"] and r.finished for r in Metadata(home).runs() if home.exists):
        raise InputError(
            f"No data was given, and {home.path} has been used for real data. "
            "Give --data PATH, or another --home for the synthetic scenes."
        )
