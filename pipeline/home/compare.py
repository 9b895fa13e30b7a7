"""Runs side by side, on `eval`."""

from collections.abc import Sequence
from typing import Any

from captions.errors import InputError
from captions.metrics import Scorer
from components.artifacts import layout
from pipeline.config.loading import flatten
from pipeline.config.settings import completed
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata, Run
from trainer.settings import TrainSettings

METRICS = ("bleu4", "cider")
_SHAPE_THE_MODEL = ("data", "vocabulary", "model", "encoder", "decoder", "train", "search")


def compare(home: Home, run_ids: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Each run against the first. With no ids: the first run of every model, oldest first."""
    metadata = Metadata(home)
    runs = [metadata.run(run_id) for run_id in run_ids] or _one_per_model(metadata.runs())
    if not runs:
        raise InputError(f"No run has finished in {home.path} yet.")
    first_settings, first_photos = _settings(runs[0]), _photos(metadata, runs[0])
    rows = []
    for run in runs:
        if not (run.result and run.finished):
            raise InputError(f"The run {run.id} did not finish, so it has no scores.")
        settings = _settings(run)
        differing = [key for key in settings | first_settings if key not in first_settings]
        differing += [key for key, value in first_settings.items() if settings.get(key) != value]
        paired = None if run is runs[0] else _paired(_photos(metadata, run), first_photos)
        rows.append(
            {
                "run_id": run.id,
                "outcome": run.result["outcome"],
                "settings": {key: settings.get(key) for key in differing},
                "scores": run.result["scores"],
                "against_first": paired,
                "training_minutes": run.result["training_seconds"] / 60,
                "minutes": sum(step["seconds"] for step in run.result["steps"].values()) / 60,
            }
        )
    return rows


def _one_per_model(runs: list[Run]) -> list[Run]:
    first: dict[str, Run] = {}
    for run in runs:
        if run.result and run.finished:
            first.setdefault(run.result["model_id"], run)
    return list(first.values())


def _settings(run: Run) -> dict[str, Any]:
    """A later phase appears with only the settings that are not its defaults."""
    config = completed(run.config)
    sections = {name: config[name] for name in _SHAPE_THE_MODEL}
    phases = TrainSettings.model_validate(sections["train"]).phases
    brief = [phase.model_dump(exclude_defaults=True) for phase in phases]
    flat = flatten(sections | {"train": sections["train"] | {"phases": brief}})
    flat.pop("train.phases", None)
    return flat


def _photos(metadata: Metadata, run: Run) -> dict[str, dict[str, Any]]:
    """The run's eval photos by content hash. Empty once it has been pruned."""
    evaluator = metadata.steps(run.id).get("Evaluator")
    if not (run.finished and evaluator):
        return {}
    path = evaluator.outputs["evaluation"] / layout.PHOTOS
    return {row["hash"]: row for row in layout.read(path)} if path.exists() else {}


def _paired(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any] | None:
    """The gain and its 95% interval, on the photos that both runs were scored on."""
    shared = [photo for photo in ours if photo in theirs]
    if not shared:
        return None
    scorer = Scorer([ours[photo]["references"] for photo in shared])
    a, b = ([photos[photo]["caption"] for photo in shared] for photos in (ours, theirs))
    scores_a, scores_b = scorer.score(a), scorer.score(b)
    gains = {
        metric: {
            "gain": scores_a[metric] - scores_b[metric],
            "interval": list(scorer.paired_interval(a, b, metric)),
        }
        for metric in METRICS
    }
    return {"images": len(shared), **gains}
