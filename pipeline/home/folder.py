"""The folder that holds everything of one pipeline."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from captions import checksums
from captions.errors import InputError
from captions.files import HOME_MARKER
from captions.photos.identity import PhotoIds
from components.artifacts import layout, splits
from components.artifacts.serving import Serving
from trainer.registry import MODELS, SCRATCH

FORMAT_VERSION = 2
DEFAULT = "showtell-home"


class Home:
    def __init__(self, path: str | Path) -> None:
        """Touches nothing. Refuses a home that a newer showtell wrote."""
        self.path = Path(os.path.abspath(Path(path).expanduser()))
        self.artifacts = self.path / "artifacts"  # TFX's pipeline root
        self.checkpoints = self.path / "checkpoints"
        self.features = self.path / "features"
        self.photo_ids_file = self.path / "photo-ids.json"
        self.predictions = self.path / "predictions"
        self.runs = self.path / "runs"  # a folder per run, with its log and report
        self.scenes = self.path / "synthetic-scenes"
        self.skipped_list = self.path / "skipped.json"
        self.sqlite = self.path / "metadata.sqlite"
        self.sqlite_backup = self.path / "metadata.sqlite.gz"
        self.tensorboard = self.path / "tensorboard"  # links to the logs among the checkpoints
        self.tuned = self.path / "tuned"  # the configs that `showtell tune` wrote
        self.serving = Serving(self.path / "serving")
        self.serving_backup = self.path / "serving-backup"  # holds a copy of the served model
        self._marker = self._read_marker()

    @classmethod
    def existing(cls, path: str | Path) -> "Home":
        home = cls(path)
        if not home.exists:
            raise InputError(f"{home.path} is not a showtell home: nothing has run there yet.")
        return home

    @property
    def exists(self) -> bool:
        return bool(self._marker)

    @property
    def mysql(self) -> dict[str, Any] | None:
        """The host, port, database and user of a cluster's metadata. None means SQLite."""
        return self._marker.get("mysql")

    @property
    def hashes_files(self) -> bool:
        return self._marker.get("hash_files", True)

    def photo_ids(self) -> PhotoIds:
        noted = layout.read(self.photo_ids_file) if self.photo_ids_file.exists() else {}
        return splits.recall(self.path, PhotoIds(self.hashes_files, noted))

    @property
    def model(self) -> str | None:
        """The kind of model that it serves or else that it last trained, on the user's data."""
        from trainer.card import read_card  # slow to import for `--help`

        with suppress(InputError):
            served = read_card(self.served_model())
            # A newcomer's first `make run` leaves the scenes' model, which says nothing of that.
            is_toy = served.settings.get("encoder", {}).get("name") == "tiny"
            if served.model in MODELS and not is_toy:
                return served.model
        return self._marker.get("model")

    def note_model(self, name: str | None) -> None:
        """None leaves what was noted. From here on the home has today's format."""
        self._write_marker(format_version=FORMAT_VERSION, model=name or self._marker.get("model"))

    def create(self, mysql: dict[str, Any] | None = None) -> None:
        """Make the home if there is none, and note where its database is."""
        if self.exists and mysql and not self.mysql:
            raise InputError(f"{self.path} keeps its metadata in SQLite. Give MySQL a new home.")
        if not self.exists:
            # Pruning deletes whatever these hold that no run uses.
            ours = (self.artifacts, self.checkpoints, self.features, self.predictions, self.runs)
            taken = [path.name for path in ours if path.exists()]
            if taken:
                raise InputError(
                    f"{self.path} is not a showtell home and already holds {', '.join(taken)}. "
                    "Give --home a new folder."
                )
            self._write_marker(format_version=FORMAT_VERSION, hash_files=True, mysql=mysql)
        elif mysql:
            self._write_marker(mysql=mysql)

    def report(self, run_id: str) -> Path:
        return self.runs / run_id / "report.html"

    def served_model(self) -> Path:
        current = self.serving.current()
        if current is None:
            raise InputError(f"No model has been pushed to {self.serving.folder} yet.")
        return current.path

    def _write_marker(self, **changes: Any) -> None:
        if (marker := self._marker | changes) != self._marker:
            try:
                checksums.write_pair(self.path / HOME_MARKER, marker)
            except OSError as error:
                raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from None
            self._marker = marker

    def _read_marker(self) -> dict[str, Any]:
        path = self.path / HOME_MARKER
        with suppress(OSError, ValueError, KeyError, TypeError):
            # First, since a newer showtell may compute the checksum in another way.
            if (version := layout.read(path)["format_version"]) > FORMAT_VERSION:
                raise self._too_new(version)
        try:
            marker = checksums.read_pair(path)
            newer = marker["format_version"] > FORMAT_VERSION
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} cannot be read: {error}.") from None
        if newer:
            raise self._too_new(marker["format_version"])
        if marker["format_version"] == 1:
            return {"hash_files": False, "model": SCRATCH, **marker}
        return marker

    def _too_new(self, version: int) -> InputError:
        return InputError(
            f"The home {self.path} has format {version}, and this showtell reads up to "
            f"{FORMAT_VERSION}. Upgrade showtell."
        )
