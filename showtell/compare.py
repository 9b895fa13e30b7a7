"""Compare runs on the `eval` split, for `showtell compare`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from captions.errors import InputError
from captions.metrics import Scorer
from components.artifacts import layout
from pipeline.config.loading import flatten
from pipeline.home import migration
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata, Run
from trainer.settings import TrainSettings

_MODEL_SECTIONS = (
    *("data", "vocabulary", "model", "encoder"),
    *("decoder", "train", "ensemble", "search"),
)


class _Scored(NamedTuple):
    model_id: str
    photos: list[dict[str, Any]]
    captions: dict[str, list[str]]  # by model id, for the run's model and its baselines


def compare(home: Home, run_ids: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Compare each run's scores with the first run's. By default, use one run per model."""
    metadata = Metadata(home)
    runs = [metadata.run(run_id) for run_id in run_ids] or _one_per_model(metadata.runs())
    if not runs:
        raise InputError(f"No run has finished in {home.path} yet.")
    first_settings, first_scored = _settings(runs[0]), _load_scored(metadata, runs[0])
    rows = []
    for run in runs:
        if not (run.result and run.finished):
            raise InputError(f"The run {run.id} did not finish, so it has no scores.")
        settings = _settings(run)
        differing = [key for key in settings | first_settings if key not in first_settings]
        differing += [key for key, value in first_settings.items() if settings.get(key) != value]
        paired = None if run is runs[0] else _paired(_load_scored(metadata, run), first_scored)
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
    """Return the run's settings that affect its model, as a flat dict with dotted keys."""
    config = migration.settings(run.config)
    sections = {name: config[name] for name in _MODEL_SECTIONS}
    phases = TrainSettings.model_validate(sections["train"]).phases
    brief = [phase.model_dump(exclude_defaults=True) for phase in phases]
    flat = flatten(sections | {"train": sections["train"] | {"phases": brief}})
    return {key: flat[key] for key in flat if key not in ("train.phases", "ensemble.members")}


def _load_scored(metadata: Metadata, run: Run) -> _Scored | None:
    """Load the photos and captions that the run was scored on, or None if they were pruned."""
    evaluator = metadata.steps(run.id).get("Evaluator")
    if not (run.result and run.finished and evaluator):
        return None
    folder, model_id = evaluator.outputs["evaluation"], run.result["model_id"]
    if not (folder / layout.PHOTOS).exists():
        return None
    rows = layout.read(folder / layout.PHOTOS)
    models = layout.read(folder / layout.BASELINES) if (folder / layout.BASELINES).exists() else {}
    models[model_id] = [row["caption"] for row in rows]
    return _Scored(model_id, rows, models)


def _shared(ours: _Scored, theirs: _Scored) -> list[tuple[dict[str, Any], str, str]]:
    """Return each photo that both runs scored, with each model's caption for it."""
    for gate in (ours, theirs):
        if {ours.model_id, theirs.model_id} <= gate.captions.keys():
            both = gate.captions[ours.model_id], gate.captions[theirs.model_id]
            return list(zip(gate.photos, *both, strict=True))
    other = {row["hash"]: row["caption"] for row in theirs.photos}
    rows = (row for row in ours.photos if row["hash"] in other)
    return [(row, row["caption"], other[row["hash"]]) for row in rows]


def _paired(ours: _Scored | None, theirs: _Scored | None) -> dict[str, Any] | None:
    shared = _shared(ours, theirs) if ours and theirs else []
    if not shared:
        return None
    rows, a, b = zip(*shared, strict=True)
    scorer = Scorer(
        [row["references"] for row in rows], [row.get("group", row["hash"]) for row in rows]
    )
    return {"images": len(shared), **scorer.gains(a, b)}
