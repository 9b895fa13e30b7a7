"""The `serving/N/` folders. They alone say what is served: the highest N."""

import hashlib
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from captions import atomic
from captions.errors import InputError
from components.artifacts import layout

_RELEASE = "assets.extra/release.json"


@dataclass(frozen=True)
class Version:
    path: Path

    @property
    def number(self) -> int:
        return int(self.path.name)

    @property
    def release(self) -> dict[str, Any]:
        """How this version came to be served. Empty for one that was put there by hand."""
        try:
            return layout.read(self.path / _RELEASE)
        except (OSError, ValueError):
            return {}

    @property
    def model_id(self) -> str | None:
        return self.release.get("model_id")

    @property
    def ids(self) -> set[str]:
        """With the id of its weights, so that a later export of them is known too."""
        return set(filter(None, [self.model_id, self.release.get("weights_id")]))


def stamp(model: Path) -> str:
    """Changes when any of a model's files does, without reading them."""
    files = [p for p in sorted(model.rglob("*")) if p.is_file() and p != model / _RELEASE]
    listing = [(str(p.relative_to(model)), p.stat().st_size, p.stat().st_mtime_ns) for p in files]
    return hashlib.sha256(repr(listing).encode()).hexdigest()[:20]


class Serving:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def versions(self) -> list[Version]:
        """Oldest first."""
        paths = [p for p in self.folder.glob("*") if p.name.isdecimal() and p.is_dir()]
        return sorted(map(Version, paths), key=lambda version: version.number)

    def current(self) -> Version | None:
        return next(reversed(self.versions()), None)

    def withdrawn(self) -> set[str]:
        """The ids of models that were rolled back from. Each release hands the list on."""
        releases = (version.release for version in reversed(self.versions()))
        return set(next(filter(None, releases), {}).get("withdrawn", []))

    def withdrawn_ancestors(self) -> frozenset[str]:
        """Those that no new model may descend from: all but the served model's own ancestors."""
        current = self.current()
        own = current.release.get("ancestors", []) if current else []
        return frozenset(self.withdrawn().difference(own))

    def state(self) -> str:
        """Changes whenever a verdict might."""
        return " ".join(f"{version.number}:{stamp(version.path)}" for version in self.versions())

    def publish(self, model: Path, release: dict[str, Any]) -> Version:
        """Copy a model in as the next version. A server sees all of it or none."""
        current = self.current()
        target = self.folder / str(current.number + 1 if current else 1)
        with atomic.staged(target) as stage:
            atomic.copy_folder(model, stage)
            details = {
                "withdrawn": sorted(self.withdrawn()),
                **release,
                "time": datetime.now(timezone.utc).isoformat(timespec="seconds"),
                "stamp": stamp(stage),
            }
            atomic.write_json(stage / _RELEASE, details)
        return Version(target)

    def rollback_target(self, number: int | None) -> Version:
        """The version asked for, or else the newest earlier one that was not rolled back from."""
        versions = self.versions()
        if not versions:
            raise InputError(f"Nothing has been pushed to {self.folder} yet.")
        current, withdrawn = versions[-1], self.withdrawn()
        others = [v for v in versions[:-1] if v.model_id != current.model_id or not v.model_id]
        choices = [
            v for v in others if v.number == number or (not number and v.model_id not in withdrawn)
        ]
        if choices:
            return choices[-1]
        kept = ", ".join(str(version.number) for version in versions)
        if number is None:
            raise InputError(f"There is no earlier model to go back to. Kept versions: {kept}.")
        if number in [version.number for version in versions]:
            raise InputError(f"Version {number} holds the model that is being served now.")
        raise InputError(f"There is no version {number} in {self.folder}. Kept versions: {kept}.")

    def roll_back(self, target: Version) -> Version:
        """Serve `target` again under a new number, since servers follow the highest."""
        later = {name for v in self.versions() if v.number > target.number for name in v.ids}
        release = {
            "model_id": target.model_id,
            "weights_id": target.release.get("weights_id"),
            "run_id": target.release.get("run_id"),
            "scores": target.release.get("scores"),
            "copy_of": target.number,
            "withdrawn": sorted((self.withdrawn() | later) - target.ids),
        }
        return self.publish(target.path, release)
