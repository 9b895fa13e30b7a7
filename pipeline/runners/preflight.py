"""These checks refuse a run that cannot work, and estimate its time, before TFX is imported."""

import shlex
from pathlib import Path
from typing import NamedTuple

from captions import progress, synthetic
from captions.errors import InputError, ShowtellError
from captions.evidence import promise, verdicts
from captions.photos import reviewed
from pipeline.config.settings import Config
from pipeline.home import migration, repair
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from pipeline.resolve import Resolved, cost, resolve
from pipeline.resolve.size import SCENES
from pipeline.runners import tracking
from trainer.cluster import members
from trainer.data.features import FeatureStore
from trainer.hardware import machine
from trainer.model.backbone import Backbone
from trainer.registry import LARGER, PRETRAINED, SCRATCH

_SMALLER_MODEL_HINTS = {
    LARGER: f" `--set model.name={PRETRAINED}` tunes a smaller model, which is a little weaker.",
    PRETRAINED: f" `--set model.name={SCRATCH}` trains a smaller model, which is much weaker on "
    "few captions.",
}


class Plan(NamedTuple):
    resolved: Resolved
    backbone: Backbone


def check(asked: Config, home: Home, tuning: bool = False, on_kubeflow: bool = False) -> Plan:
    """Resolve the config, find the weights and check the memory, without writing to the home."""
    require_data(asked, home)
    tracking.require_client(asked)
    resolved = resolve(asked, home, on_kubeflow)
    config, data = resolved.config, resolved.size
    if not resolved.has_captions:
        reviewed.require_enough(verdicts.current(home.reviews))
    if (schema := config.validation.schema_file) and not Path(schema).is_file():
        raise InputError(f"validation.schema_file is {schema}, and there is no such file.")
    if members.find(config.machines) and any(
        getattr(phase, "train_batch_norm", False) for phase in config.train.phases
    ):
        raise InputError("train_batch_norm needs one machine. Turn it off in train.phases.")
    config.needs_grid(tuning)  # raises now if a custom decoder cannot be imported
    if config.beam:
        from pipeline.runners import beam_options

        beam_options.check(config.beam)
    if tuning and members.find(config.machines):
        raise InputError("`showtell tune` runs on one machine. Leave out `machines` and TF_CONFIG.")
    if tuning and "model" in config.tune.space and "model" not in config.family.sections:
        raise InputError(
            "tune.space.model is only for a pretrained model. Add --config pretrained."
        )
    # Never fall back to a weaker model: the shortage may pass, but that model would stay served.
    hint = _SMALLER_MODEL_HINTS.get(config.model.name, "")
    try:
        backbone = config.family.locate(config.model, config.encoder, config.needs_grid(tuning))
        backbone = config.family.with_checker(backbone, config.model)
    except InputError:
        raise
    except ShowtellError as error:
        raise InputError(f"{error} Or run again when the model hub is reachable.{hint}") from error
    if "model" in config.family.sections and config.model.checker and not backbone.checker:
        progress.warn(
            f"{config.model.weights} has no folder `checker`, so the Checker (the caption "
            "verifier) is weaker and fewer captions are published. Run `showtell download "
            f"{config.model.name} {config.model.weights}` to add it."
        )
    needed, of_batches = config.family.memory(backbone, config.model, config.train, data)
    if on_kubeflow:  # training runs in another pod, so this pod's free memory says nothing
        if needed > config.kubeflow.pod_of("Trainer").memory_bytes:
            progress.warn(
                f"Training {backbone.name} needs more memory than its pod requests, so the pod "
                f"may be evicted. Set kubeflow.steps.Trainer.memory_gb to {needed / 2**30 + 1:.0f}."
            )
    elif needed > (free := machine.free_memory()):
        smaller = " Or raise train.accumulation_steps." if needed - of_batches < free else ""
        raise InputError(
            f"Training {backbone.name} needs about {needed / 1e9:.1f} GB of memory, and "
            f"{free / 1e9:.1f} GB is free. Free some, or use a larger machine.{smaller}{hint}"
        )
    if config.data.path and not tuning:
        progress.say(promise.outlook(data.eval_groups, config.confidence.precision))
    return Plan(resolved, backbone)


def begin(plan: Plan, home: Home, run_id: str) -> None:
    """Record the start of a run, repair damaged model files, and generate any synthetic data."""
    config, metadata = plan.resolved.config, Metadata(home)
    expected = cost.seconds_on_two_cores(config, plan.resolved.size)  # for later estimates
    stored = {"to_remember": plan.resolved.to_remember, "expected": expected._asdict()}
    metadata.begin(run_id, config.without_secrets())
    metadata.note_config(run_id, config.without_secrets(), stored)
    migration.drop_outdated_features(home, config.data)
    repair.models(home, plan.backbone)
    if config.data.path is None:
        progress.say(f"No data was given, so this run learns from {SCENES:,} synthetic scenes.")
        synthetic.write_scenes(home.scenes, SCENES)


def announce(plan: Plan, home: Home, tuning: bool = False) -> None:
    """Print how long the run should take on this machine. This imports TensorFlow."""
    from trainer.hardware import cuda, devices

    if devices.configure():
        return  # the estimate is for a CPU
    if cuda.has_driver() and not cuda.is_hidden():
        progress.warn(f"TensorFlow sees no GPU, so this runs on the CPU. {cuda.why_no_gpu()}")
    config, backbone = plan.resolved.config, plan.backbone
    if config.data.path is not None:
        stored = len(FeatureStore(home.features / backbone.store_key, backbone.grid_size))
        cost.announce(config, plan.resolved.size, home, stored, tuning)


def require_data(config: Config, home: Home) -> None:
    """Without data a run trains on synthetic scenes. Refuse that if a real model is served."""
    served = home.served_card()
    is_real = home.serving.current() and not (served and served.is_synthetic)
    if config.data.path is None and is_real:
        path = shlex.quote(home.reading.get("path", "PATH"))
        raise InputError(
            f"No data was given, and {home.path} serves a model that was not trained on the "
            f"synthetic scenes. Give --data {path}, or use another --home for a synthetic run."
        )
