"""This module manages a home's `serving/N/` folders. The highest N is the served model."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from captions.errors import InputError
from captions.storage import atomic, checksums, safe_json
from trainer.stored import card, manifest


@dataclass(frozen=True)
class Version:
    path: Path

    @property
    def number(self) -> int:
        return int(self.path.name)

    @property
    def release(self) -> dict[str, Any]:
        """The record of how this version was pushed. It is empty for a model copied in by hand."""
        return safe_json.get(self.path / manifest.RELEASE)

    @property
    def model_id(self) -> str | None:
        return self.release.get("model_id")

    @property
    def ids(self) -> set[str]:
        """The model's id and its weights' id. Recalibrating changes only the model's id."""
        return set(filter(None, [self.model_id, self.release.get("weights_id")]))

    def damage(self) -> str | None:
        return manifest.damage(self.path)


def stamp(model: Path) -> str:
    """Return a hash of the names, sizes and times of a model's files, without reading them."""
    releases = [model / name for name in manifest.RELEASE_FILES]
    files = [p for p in sorted(model.rglob("*")) if p.is_file() and p not in releases]
    listing = [(str(p.relative_to(model)), p.stat().st_size, p.stat().st_mtime_ns) for p in files]
    return hashlib.sha256(repr(listing).encode()).hexdigest()[:20]


def best_version(versions: Sequence[Version]) -> int | None:
    """Return the number of the best-scoring pushed version, as the gate last recorded it."""
    noted = (v.release["best_version"] for v in reversed(versions) if "best_version" in v.release)
    return next(noted, None)


class Serving:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def versions(self) -> list[Version]:
        paths = [p for p in self.folder.glob("*") if p.name.isdecimal() and p.is_dir()]
        return sorted(map(Version, paths), key=lambda version: version.number)

    def current(self) -> Version | None:
        return next(reversed(self.versions()), None)

    def promises_of(self, weights_id: str | None) -> dict[str, float]:
        """Map the id of each pushed model with these weights to its promised precision.

        The oldest comes first. Each push copies this map into the new version's record, so
        reviewers' checks of a model can still be found after its version is pruned.
        """
        found: dict[str, float] = {}
        for version in self.versions():
            if weights_id and (release := version.release).get("weights_id") == weights_id:
                found |= release.get("earlier_promises", {})
                with suppress(InputError):
                    if precision := (about := card.read_card(version.path)).tested_precision:
                        found[about.model_id] = precision
        return found

    def withdrawn(self) -> set[str]:
        """Return the ids of all models that were rolled back, including any since deleted."""
        releases = (version.release for version in reversed(self.versions()))
        return set(next(filter(None, releases), {}).get("withdrawn", []))

    def withdrawn_ancestors(self) -> frozenset[str]:
        """Return the ids of rolled-back models, except any that the served one was trained from."""
        withdrawn = self.withdrawn()
        if current := self.current():
            with suppress(InputError):
                served = card.read_card(current.path)
                withdrawn -= {*served.ancestors, served.warm_started_from}
        return frozenset(withdrawn)

    def state(self) -> str:
        """Return a string that changes whenever the pushed versions do, for use in cache keys."""
        versions = self.versions()
        damaged = filter(None, (version.damage() for version in versions[-1:]))
        return " ".join([*(f"{v.number}:{stamp(v.path)}" for v in versions), *damaged])

    def publish(
        self, model: Path, release: dict[str, Any], try_out: Callable[[Path], None] | None = None
    ) -> Version:
        """Copy a model in as the next version. The copy appears atomically.

        `try_out` tests the copy before any server can see it, and raises if the copy does not work.
        """
        current = self.current()
        target = self.folder / str(current.number + 1 if current else 1)
        with atomic.staged(target) as stage:
            atomic.copy_folder(model, stage)
            manifest.require_intact(stage)
            if try_out:
                try_out(stage)
            details = {
                "withdrawn": sorted(self.withdrawn()),
                "earlier_promises": self.promises_of(release.get("weights_id")),
                **release,
                "time": datetime.now(timezone.utc).isoformat(timespec="seconds"),
                "stamp": stamp(stage),
                "files": checksums.of_folder(stage, manifest.RELEASE_FILES),
            }
            safe_json.write(stage / manifest.RELEASE, details)
        return Version(target)

    def rollback_target(self, number: int | None) -> Version:
        """Return version `number` or, by default, the newest earlier version not withdrawn."""
        versions = self.versions()
        if not versions:
            raise InputError(f"Cannot roll back: no model has been pushed to {self.folder} yet.")
        current, withdrawn = versions[-1], self.withdrawn()
        others = [v for v in versions[:-1] if v.model_id != current.model_id or not v.model_id]
        choices = [
            v for v in others if v.number == number or (not number and v.model_id not in withdrawn)
        ]
        if choices:
            return choices[-1]
        kept = "The kept versions are: " + ", ".join(str(each.number) for each in versions)
        if number is None:
            raise InputError(f"There is no earlier model to go back to. {kept}.")
        if number in [version.number for version in versions]:
            raise InputError(f"Version {number} holds the model that is already being served.")
        raise InputError(f"There is no version {number} in {self.folder}. {kept}.")

    def roll_back(self, target: Version, try_out: Callable[[Path], None] | None = None) -> Version:
        """Serve `target` again under a new version number, since servers load the highest."""
        if found := target.damage():
            raise InputError(f"Version {target.number} is damaged: {found}. Choose another one.")
        later = {name for v in self.versions() if v.number > target.number for name in v.ids}
        kept = ("model_id", "weights_id", "uncalibrated_id", "run_id", "scores")
        release = {key: target.release.get(key) for key in kept} | {
            "copy_of": target.number,
            "withdrawn": sorted((self.withdrawn() | later) - target.ids),
        }
        return self.publish(target.path, release, try_out)
