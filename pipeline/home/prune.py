"""This module deletes a home's old models, caches and reports. Call it with the home locked."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from captions import progress
from captions.errors import InputError
from captions.storage import atomic
from components.artifacts import layout
from components.artifacts.serving import best_version
from pipeline.config.settings import RetentionSettings
from pipeline.home import files
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata, Run, StepRun
from trainer.data import features

_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}|[0-9a-f-]{36}")  # a local or a Kubeflow run id
_DAYS_TO_REMEMBER = 30  # how long unused captions cached by `caption` or `review` are kept


@dataclass(frozen=True)
class Pruned:
    paths: list[Path]
    bytes: int


def prune(home: Home, retention: RetentionSettings, dry_run: bool = False) -> Pruned:
    metadata = Metadata(home)
    runs = metadata.runs()
    finished = [run for run in runs if run.finished]
    made = partial(files.made, home.path)
    ids = {run.id for run in runs}
    # A run folder that the database does not list was made before an earlier database was lost.
    logged = [path for path in made("runs") if path.name in ids or _RUN_ID.fullmatch(path.name)]
    unknown = sorted({path.name for path in logged} - ids)
    if unknown and not finished and home.artifacts.exists():
        raise InputError(
            f"The metadata of {home.path} lacks the run {unknown[-1]} and has no finished run, so "
            "showtell cannot tell which files are in use. Nothing was deleted. Prune again after "
            "one `showtell run` has finished."
        )
    # Keep what was written since the last finished run, because the next run resumes from it.
    unfinished = runs[runs.index(finished[-1]) + 1 :] if finished else runs
    since = unfinished[0].started.timestamp() if unfinished else float("inf")
    kept = _newest_distinct(finished, retention.runs) + unfinished[-retention.runs :]
    outputs = defaultdict(set)
    steps = [step for run in kept for step in metadata.steps(run.id).values()]
    for step in steps:
        for name, path in step.outputs.items():
            if path.is_dir():
                outputs[name].add(path)

    artifacts = set(made("artifacts")).difference(*outputs.values())
    old_versions = _old_versions(home, retention.versions)
    notes = [v.release for v in home.serving.versions() if v.path not in old_versions]
    notes += [run.result for run in kept if run.result]
    models = {each.get("uncalibrated_id") or each.get("model_id") for each in notes}
    reported = {run.id for run in kept + runs[-retention.reports :]}
    reported.update([*unknown, *(run.id for run in runs)][-retention.reports :])
    wanted, stores, checkpoints = {}, [], []
    if _lists_are_intact(steps, "encoded", "features"):
        wanted = _wanted_features(outputs["encoded"])
        stores = [path for path in made("features") if _last_written(path) < since]
    if _lists_are_intact(steps, "model_run", "checkpoints"):
        checkpoints = list(_old_checkpoints(home, outputs["model_run"], since))
    other_captions = [path for path in made("predictions") if path.name.split(".")[0] not in models]
    to_delete = {
        *artifacts,
        *files.leftovers(home.path),
        *old_versions,
        *checkpoints,
        *_old_links(home, checkpoints, reported),
        *(path for path in stores if path.name not in wanted),
        *(path for path in other_captions if not _is_in_use(path)),
        *(path for path in logged if path.name not in reported),
    }
    paths = sorted(path for path in to_delete if to_delete.isdisjoint(path.parents))
    freed = _size(file for path in paths for file in _files(path))
    if not dry_run:
        # Delete the files first, so that a full disk has room for the database's journal. An
        # interruption here is safe, because TFX does not reuse an artifact whose folder is gone.
        for path in paths:
            atomic.remove(path)
        metadata.forget(artifacts)
    for store in stores:
        if store.name in wanted:
            freed += features.prune(store, wanted[store.name].__contains__, dry_run)
    return Pruned(paths, freed)


def _lists_are_intact(steps: list[StepRun], output: str, what: str) -> bool:
    """Return whether the steps' artifacts named `output` match their checksums, and warn if not.

    These artifacts list which `what` (features or checkpoints) are in use and must be kept.
    """
    for step in steps:
        folder = step.outputs.get(output)
        if folder and folder.is_dir() and (damage := step.damage(output)):
            progress.warn(f"{damage}, so no {what} are deleted.")
            return False
    return True


def _is_in_use(captions: Path) -> bool:
    """Return whether this cache of captions is recent, and was written outside a pipeline run."""
    days = (time.time() - captions.stat().st_mtime) / (24 * 3600)
    return captions.match("*.*.captions") and days < _DAYS_TO_REMEMBER


def _newest_distinct(finished: list[Run], count: int) -> list[Run]:
    newest: dict[str, Run] = {}
    for run in reversed(finished):
        newest.setdefault(run.result["model_id"] if run.result else run.id, run)
    return list(newest.values())[:count]


def _old_versions(home: Home, count: int) -> list[Path]:
    """Return the model versions to delete. The last `count` and the best-scoring one are kept."""
    versions = home.serving.versions()
    best, ours = best_version(versions[-count:]), files.made(home.path, "serving")
    old = (v for v in versions[:-count] if v.release and v.number != best)
    return [version.path for version in old if version.path in ours]


def _old_checkpoints(home: Home, model_runs: Iterable[Path], since: float) -> Iterator[Path]:
    used = {
        Path(name).parts[-2:]
        for folder in model_runs
        for name in layout.read(folder / layout.CHECKPOINTS)
    }
    phases = files.made(home.path, "checkpoints")
    for job in {phase.parent for phase in phases}:
        if _last_written(job) < since:
            unused = [p for p in phases if p.parent == job and p.parts[-2:] not in used]
            yield from [job] if unused == sorted(job.iterdir()) else unused


def _old_links(home: Home, checkpoints: list[Path], runs: set[str]) -> Iterator[Path]:
    going = {path.resolve() for path in checkpoints}
    for link in [] if home.tensorboard.is_symlink() else files.children(home.tensorboard):
        target = link.resolve()
        if (
            link.is_symlink()
            and target.match("[0-9a-f]*/phase*-*/tensorboard")
            and (home.checkpoints.resolve() in target.parents)
        ):
            is_wanted = link.exists() and link.name.startswith(tuple(runs))
            if not is_wanted or going.intersection(target.parents):
                yield link


def _wanted_features(encoded: Iterable[Path]) -> dict[str, set[str]]:
    wanted = defaultdict(set)
    for folder in encoded:
        store = Path(layout.read(folder / layout.SOURCES)["store"]).name
        wanted[store].update(layout.read(folder / layout.HASHES))
    return dict(wanted)


def _files(path: Path) -> list[Path]:
    if path.is_dir() and not path.is_symlink():
        return [file for file in path.rglob("*") if not file.is_dir()]
    return [path]


def _size(files: Iterable[Path]) -> int:
    """Return the bytes freed by deleting these files. A file still linked elsewhere frees none."""
    found = [file.lstat() for file in set(files)]
    links = Counter(status.st_ino for status in found)
    return sum({s.st_ino: s.st_size for s in found if links[s.st_ino] >= s.st_nlink}.values())


def _last_written(path: Path) -> float:
    return max((file.lstat().st_mtime for file in _files(path)), default=0)
