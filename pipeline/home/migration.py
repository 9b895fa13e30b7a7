"""This module upgrades homes of formats 1 to 3, the first time that a command writes to one.

Commands that only read convert the old data in memory, since the home may be read-only.
"""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from captions import progress
from captions.errors import ShowtellError
from captions.evidence.verdicts import Verdicts
from captions.photos.identity import PhotoIds, content_hash
from captions.records import SPLITS
from captions.settings import DataSettings
from captions.storage import checksums, safe_json
from captions.storage.files import LocalFiles
from components.artifacts import layout
from components.artifacts.serving import stamp
from pipeline.config.settings import Config
from pipeline.home.folder import FORMAT_VERSION, Home
from pipeline.home.lock import locked
from trainer.registry import SCRATCH
from trainer.settings import TrainSettings
from trainer.stored import card, manifest
from trainer.stored.migration import EVAL_SHARE

if TYPE_CHECKING:
    from pipeline.home.metadata import StepRun

_SECTIONS = ("data", "vocabulary", "model", "encoder", "decoder", "train", "search", "gate")
# Earlier releases recorded these values for settings that are now recorded as null when unset.
_WHEN_UNSET: dict[str, dict[str, Any]] = {
    "data": {"eval_share": 0.1},
    "search": {"max_length": 20},
    "gate": {"metric": "bleu4", "min_gain": 0.0},
}
_CONSTANTS_NOW = ("scheduled_sampling_step", "scheduled_sampling_max")  # former phase settings


def upgrade(home: Home) -> None:
    """Lock an older home and migrate it. Use this when the caller does not hold the lock."""
    if home.format_version < FORMAT_VERSION:
        with locked(home, "the upgrade of its format"):
            migrate(home)


def migrate(home: Home) -> None:
    """Migrate a locked home. The format number is written last, so an interruption is safe."""
    home.reload()
    if home.format_version == FORMAT_VERSION:
        return
    if converted := splits(home):
        _add_checksums(home)
        safe_json.write(home.splits_file, converted)
        home.write_marker(has_outdated_features=True)
    if (verdicts := Verdicts(home.reviews)).file.exists():
        verdicts.create()  # this also makes the verdicts' backup copy
    # If the history cannot be read now, `remembered` tries to read it again later.
    job = _job_of_last_run(home)
    home.write_marker(format_version=FORMAT_VERSION, **({} if job is None else {"remembered": job}))
    progress.say(f"{home.path} now has format {FORMAT_VERSION}. Older releases cannot open it.")


def remembered(home: Home) -> dict[str, Any]:
    """Return the confidence settings and prompt that the home has kept from earlier runs."""
    if "remembered" in home.marker:
        return home.marker["remembered"]
    return _job_of_last_run(home) or {}


def _job_of_last_run(home: Home) -> dict[str, Any] | None:
    """Return the confidence settings and prompt of past runs, or None if they cannot be read."""
    job: dict[str, Any] = {}
    try:
        from pipeline.home.metadata import Metadata

        runs = Metadata(home).runs() if home.exists and home.runs.exists() else []
    except (ModuleNotFoundError, ShowtellError):
        return None
    for now in (_with_current_keys(run.config) for run in runs if run.finished):
        job = Config.model_validate({k: now[k] for k in ("model", "confidence")}).to_remember(job)
    return job


def _add_checksums(home: Home) -> None:
    for version in home.serving.versions():
        # Format 1 stored only sizes and times. Compute checksums from a copy that matches them.
        if "files" not in version.release and (noted := version.release.get("stamp")):
            copies = (model for model in [version.path, *_models(home)] if stamp(model) == noted)
            if intact := next(copies, None):
                files = checksums.of_folder(intact, manifest.RELEASE_FILES)
                safe_json.write(version.path / manifest.RELEASE, version.release | {"files": files})


def splits(home: Home) -> dict[str, Any] | None:
    """Build the content of `splits.json` for a home older than format 3. Otherwise return None."""
    if home.format_version >= 3:
        return None
    ids, placed = card.photo_ids_of(_models(home)), {}
    with suppress(OSError, ValueError, TypeError):
        ids = ids.updated(PhotoIds(noted=layout.read(home.path / "photo-ids.json")))
    with suppress(OSError, ValueError, AttributeError):
        stored = layout.read(home.splits_file)
        stored = stored.get("placed", stored)  # an interrupted `migrate` may have converted it
        placed = {photo: name for photo, name in stored.items() if name in SPLITS}
    by_file = home.marker.get("hash_files", home.format_version > 1)
    return ids.to_json() | {"placed": placed, "by_file": by_file, "eval_share": EVAL_SHARE}


def drop_outdated_features(home: Home, data: DataSettings) -> None:
    """Delete cached features that a home before format 3 computed from wrongly decoded colours.

    Finding those needs the photo files, so features of photos that are not in `data` are deleted
    too.
    """
    if not (home.marker.get("has_outdated_features") and data.path):
        return
    from captions.photos import normalise, reviewed  # too slow to import for `status`
    from components.beam.storage import files_for
    from trainer.data import features

    files, reviews = files_for(data.path), list(Verdicts(home.reviews).current().values())
    photos = [(photo.path, files) for photo in reviewed.load(data, files, reviews, False).photos]
    stored, current, outdated = safe_json.get(home.splits_file), set[str](), set[str]()
    for path, source in [*photos, *((str(each.path), LocalFiles()) for each in reviews)]:
        with suppress(normalise.PhotoError):
            file_hash = content_hash(photo := normalise.read_file(path, source))
            known_as = {file_hash, stored.get("noted", {}).get(file_hash, file_hash)}
            is_outdated = normalise.looks_different_now(photo)
            if is_outdated or not stored.get("by_file"):
                known_as.add(content_hash(normalise.identity_bytes_of_format_1(photo)))
            (outdated if is_outdated else current).update(known_as)
    for store in home.features.glob("*-p[0-9]"):
        features.prune(store, (current - outdated).__contains__)
        manifest.note_dropped(store, outdated)
    home.write_marker(has_outdated_features=False)


def _models(home: Home) -> list[Path]:
    trained = map(layout.saved_model, home.artifacts.glob("Trainer/model/[0-9]*"))
    return [*trained, *(version.path for version in home.serving.versions())]


def config(recorded: dict[str, Any]) -> Config:
    """Rebuild a past run's Config, with only the sections that affect training and the gate."""
    now = _with_current_keys(recorded)
    return Config.model_validate({name: now[name] for name in _SECTIONS})


def settings(recorded: dict[str, Any]) -> dict[str, Any]:
    """Return a past run's settings under the current names, with unset values filled in."""
    now = _with_current_keys(recorded)
    for section, usual in _WHEN_UNSET.items():
        now[section] |= {key: value for key, value in usual.items() if now[section][key] is None}
    return now | {"train": TrainSettings.model_validate(now["train"]).model_dump(mode="json")}


def _with_current_keys(recorded: dict[str, Any]) -> dict[str, Any]:
    now = _with_keys_of(Config().model_dump(mode="json"), {"model": {"name": SCRATCH}, **recorded})
    if "keep_promise" not in recorded.get("gate", {}):  # before 0.3, these were the defaults
        now["gate"]["min_gain"] = now["gate"]["min_gain"] or None
        if now["kubeflow"]["gpu"]["steps"] == ["ImageEncoder", "Trainer", "Evaluator"]:
            now["kubeflow"]["gpu"]["steps"] = list(Config().kubeflow.gpu.steps)
    now["train"]["phases"] = [
        {key: value for key, value in phase.items() if key not in _CONSTANTS_NOW}
        for phase in now["train"]["phases"]
    ]
    return now


def _with_keys_of(default: Any, given: Any) -> Any:
    if not (default and isinstance(default, dict) and isinstance(given, dict)):
        return given
    return {key: _with_keys_of(value, given.get(key, value)) for key, value in default.items()}


def errors_and_reliability(steps: dict[str, "StepRun"]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Read a run's error analysis and calibration results, whichever release wrote them."""
    path = steps["Evaluator"].outputs["evaluation"] / layout.ERRORS
    errors = layout.read(path) if path.exists() else {}
    if "Calibrator" not in steps:
        return errors, errors
    return errors, layout.read(steps["Calibrator"].outputs["audit"] / layout.RELIABILITY)


def gallery_groups(groups: dict[str, list[str]], rows: dict[str, Any]) -> dict[str, list[str]]:
    """Split an old report's `most_changed` example photos into `worse` and `better` by CIDEr."""
    groups = dict(groups)
    if "most_changed" in groups:
        gain = {p: rows[p]["cider"] - rows[p]["served_cider"] for p in groups.pop("most_changed")}
        groups["worse"] = [photo for photo in gain if gain[photo] < 0]
        groups["better"] = [photo for photo in gain if gain[photo] > 0]
    return groups
