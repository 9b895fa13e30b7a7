"""Refuse a run that cannot work, and say what one will cost, before the expensive imports."""

from pathlib import Path
from typing import NamedTuple

from captions import progress, promise, synthetic, verdicts
from captions.errors import InputError, ShowtellError
from captions.photos import reviewed
from captions.readers.splits import with_eval_share
from components.beam.storage import files_for
from pipeline.config.settings import Config
from pipeline.home import splits
from pipeline.home.folder import Home
from pipeline.runners import choice, cost
from trainer.backbone import Backbone
from trainer.cluster import members
from trainer.data.features import FeatureStore
from trainer.family import DataSize
from trainer.registry import LARGER, PRETRAINED, SCRATCH

SCENES = 1500
_WAYS_OUT = {
    LARGER: f" `--set model.name={PRETRAINED}` tunes a smaller model, which is a little weaker.",
    PRETRAINED: f" `--set model.name={SCRATCH}` trains a smaller model, which is much weaker on "
    "few captions.",
}


class Plan(NamedTuple):
    config: Config  # for the kind of model that was chosen
    backbone: Backbone
    data: DataSize
    has_captions: bool = True  # beside those of the verdicts


def check(config: Config, home: Home, tuning: bool = False) -> Plan:
    """Reads the annotations, chooses the kind of model and finds its weights. Writes nothing."""
    has_captions = True
    if config.data.path is None:
        _protect_real_model(home)
        data = DataSize(SCENES, captions=SCENES)
    else:
        standing, files = verdicts.standing(home.reviews), files_for(config.data.path)
        # CaptionExampleGen gives the warnings.
        photos = reviewed.load(config.data, files, standing, warn=False).photos
        shares = with_eval_share(config.data, photos, splits.read(home).eval_share)
        if standing and not (has_captions := bool(photos)):
            reviewed.require_enough(standing)
        # No photo is opened, so other verdicts may be of photos that are counted already.
        added = [reviewed.as_photo(each) for each in standing if each.held_out or not photos]
        data = cost.size_of([*photos, *added], shares)
    if (schema := config.validation.schema_file) and not Path(schema).is_file():
        raise InputError(f"validation.schema_file is {schema}, and there is no such file.")
    if members.find(config.machines) and any(
        getattr(phase, "train_batch_norm", False) for phase in config.train.phases
    ):
        raise InputError("A phase with train_batch_norm cannot train across machines.")
    config.needs_grid(tuning)  # a decoder of the user's that cannot be imported is refused here
    if config.beam:
        from pipeline.runners import beam_options

        beam_options.check(config.beam)
    config = choice.resolve(config, home, data)
    if tuning and members.find(config.machines):
        raise InputError("`showtell tune` runs on one machine. Leave out `machines` and TF_CONFIG.")
    if tuning and "model" in config.tune.space and "model" not in config.family.sections:
        raise InputError(
            "tune.space.model is only for a pretrained model. Add --config pretrained."
        )
    # Neither shortage chooses a weaker model: it may be gone tomorrow, and the model would stay.
    way_out = _WAYS_OUT.get(config.model.name, "")
    try:
        backbone = config.family.locate(config.model, config.encoder, config.needs_grid(tuning))
    except InputError:
        raise
    except ShowtellError as error:
        raise InputError(f"{error} Or run again once the hub answers.{way_out}") from error
    if shortage := cost.memory_shortage(config, backbone, data):
        raise InputError(f"{shortage} Free some, or use a larger machine.{way_out}")
    if config.data.path and not tuning:
        progress.say(promise.outlook(data.eval, config.confidence.precision))
    return Plan(config, backbone, data, has_captions)


def begin(config: Config, home: Home) -> None:
    """Draw the scenes of a run that has no data."""
    if config.data.path is None:
        progress.say(f"No data was given, so this run learns from {SCENES:,} synthetic scenes.")
        synthetic.write_scenes(home.scenes, SCENES)


def estimate(plan: Plan, home: Home, tuning: bool = False) -> None:
    """Say how long the run should take on this machine. This one imports TensorFlow."""
    from trainer import cuda, devices

    if not devices.configure() and cuda.has_driver() and not cuda.is_hidden():
        progress.warn(f"TensorFlow sees no GPU, so this runs on the CPU. {cuda.why_no_gpu()}")
    config, backbone, data, _ = plan
    if config.data.path is not None:
        stored = len(FeatureStore(home.features / backbone.feature_key, backbone.grid_size))
        trainings = config.tune.trainings if tuning else 1 + len(config.ensemble.members)
        cost.announce(config, backbone, data, stored, trainings)


def _protect_real_model(home: Home) -> None:
    """On synthetic scenes a toy would beat any real model, and be served in its place."""
    served = home.served_card()
    if home.serving.current() and not (served and served.is_synthetic):
        raise InputError(
            f"No data was given, and {home.path} serves a model that was not trained on the "
            "synthetic scenes. Give --data PATH, or another --home for the scenes."
        )
