"""The folder that holds everything of one pipeline."""

import os
from pathlib import Path
from typing import Any

from captions import atomic
from captions.errors import InputError
from components.artifacts import layout
from components.artifacts.serving import Serving

FORMAT_VERSION = 1
DEFAULT = "showtell-home"
MARKER = "showtell-home.json"


class Home:
    def __init__(self, path: str | Path) -> None:
        """Touches nothing. Refuses a home that a newer showtell wrote."""
        self.path = Path(os.path.abspath(Path(path).expanduser()))
        self.artifacts = self.path / "artifacts"  # TFX's pipeline root
        self.checkpoints = self.path / "checkpoints"
        self.features = self.path / "features"
        self.predictions = self.path / "predictions"
        self.runs = self.path / "runs"  # a folder per run, with its log and report
        self.scenes = self.path / "synthetic-scenes"
        self.skipped_list = self.path / "skipped.json"
        self.sqlite = self.path / "metadata.sqlite"
        self.serving = Serving(self.path / "serving")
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
        marker = {"format_version": FORMAT_VERSION, "mysql": mysql or self.mysql}
        if marker != self._marker:
            try:
                atomic.write_json(self.path / MARKER, marker)
            except OSError as error:
                raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from None
            self._marker = marker

    def served_model(self) -> Path:
        current = self.serving.current()
        if current is None:
            raise InputError(f"No model has been pushed to {self.serving.folder} yet.")
        return current.path

    def _read_marker(self) -> dict[str, Any]:
        path = self.path / MARKER
        try:
            marker = layout.read(path)
            newer = marker["format_version"] > FORMAT_VERSION
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} cannot be read: {error}.") from None
        if newer:
            raise InputError(
                f"The home {self.path} has format {marker['format_version']}, and this showtell "
                f"reads up to {FORMAT_VERSION}. Upgrade showtell."
            )
        return marker
