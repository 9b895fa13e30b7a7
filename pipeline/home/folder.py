"""The Home class gives the paths in a home, and reads and writes the home's saved settings."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from captions.errors import InputError, explaining
from captions.storage import safe_json
from captions.storage.files import HOME_MARKER
from components.artifacts import layout
from components.artifacts.serving import Serving
from pipeline.home import files
from trainer.stored.card import ModelCard, read_card

FORMAT_VERSION = 4
DEFAULT = "showtell-home"


class Home:
    def __init__(self, path: str | Path) -> None:
        """Open a home without writing to it. Refuse a home that a newer showtell wrote."""
        self.path = Path(os.path.abspath(Path(path).expanduser()))
        self.artifacts = self.path / "artifacts"  # TFX's pipeline root
        self.checkpoints = self.path / "checkpoints"
        self.features = self.path / "features"
        self.predictions = self.path / "predictions"
        self.reviews = self.path / "reviews"
        self.runs = self.path / "runs"  # a folder per run, with its log and report
        self.scenes = self.path / "synthetic-scenes"
        self.skipped_list = self.path / "skipped.json"
        self.splits_file = self.path / "splits.json"
        self.sqlite = self.path / "metadata.sqlite"
        self.sqlite_backup = self.path / "metadata.sqlite.gz"
        self.tensorboard = self.path / "tensorboard"  # links to the logs among the checkpoints
        self.tuned = self.path / "tuned"  # the configs that `showtell tune` wrote
        self.serving = Serving(self.path / "serving")
        self.serving_backup = self.path / "serving-backup"  # holds a copy of the served model
        self.marker = self._read_marker()

    @classmethod
    def existing(cls, path: str | Path) -> "Home":
        home = cls(path)
        if not home.exists:
            raise InputError(f"{home.path} is not a showtell home: nothing has run there yet.")
        return home

    @property
    def exists(self) -> bool:
        return bool(self.marker)

    @property
    def mysql(self) -> dict[str, Any] | None:
        """The MySQL host, port, database and user for ML Metadata, or None if SQLite is used."""
        return self.marker.get("mysql")

    @property
    def reading(self) -> dict[str, Any]:
        """The `data` settings saved by earlier runs, with a `has_captions` flag for that data."""
        return self.marker.get("reading", {})

    @property
    def format_version(self) -> int:
        return self.marker.get("format_version", FORMAT_VERSION)

    def create(self, mysql: dict[str, Any] | None = None) -> None:
        """Create the home if it does not exist, and record the MySQL database if one is given."""
        if self.exists and mysql and not self.mysql:
            raise InputError(
                f"{self.path} keeps its metadata in SQLite. MySQL needs a new home, so give --home "
                "a new folder."
            )
        if not self.exists:
            if taken := files.clashes(self.path):
                raise InputError(
                    f"{self.path} is not a showtell home and already holds {', '.join(taken)}. "
                    "Give --home a new folder."
                )
            self.write_marker(format_version=FORMAT_VERSION, mysql=mysql, remembered={})
        elif mysql:
            self.write_marker(mysql=mysql)

    def report(self, run_id: str) -> Path:
        return self.runs / run_id / "report.html"

    def served_model(self) -> Path:
        current = self.serving.current()
        if current is None:
            raise InputError(f"No model has been pushed to {self.serving.folder} yet.")
        return current.path

    def served_card(self) -> ModelCard | None:
        with suppress(InputError):
            return read_card(self.served_model())
        return None

    def has_captioned_data(self) -> bool:
        """Return whether this home has trained on captions from outside `showtell review`."""
        if self.reading:
            return self.reading["has_captions"]
        served = self.served_card()
        return bool(served and not served.is_synthetic) and not self.holds_out()

    def verdicts_as_data(self) -> str | None:
        """Return the folder of reviewed photos, if a run without --data should train on them."""
        from captions.evidence import verdicts

        if self.has_captioned_data() or not verdicts.current(self.reviews):
            return None
        is_for_scenes = (self.scenes.exists() or self.serving.current()) and not self.holds_out()
        return None if is_for_scenes else str(self.reviews / verdicts.PHOTOS)

    def holds_out(self) -> bool:
        """Return whether `showtell review` has reserved any photos for the `eval` split."""
        from captions.evidence import verdicts

        return any(verdict.held_out for verdict in verdicts.current(self.reviews))

    def reload(self) -> None:
        """Reread the home's settings. Call this after locking, in case they have changed."""
        self.marker = self._read_marker()

    def write_marker(self, **changes: Any) -> None:
        if (marker := self.marker | changes) != self.marker:
            with explaining(f"Cannot write to {self.path}"):
                safe_json.write(self.path / HOME_MARKER, marker)
            self.marker = marker

    def _read_marker(self) -> dict[str, Any]:
        path = self.path / HOME_MARKER
        with suppress(OSError, ValueError, KeyError, TypeError):
            # Check the version before the checksum, which a newer showtell may compute differently.
            self._unless_newer(layout.read(path))
        try:
            return self._unless_newer(safe_json.read(path))
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} cannot be read: {error}.") from None

    def _unless_newer(self, marker: dict[str, Any]) -> dict[str, Any]:
        if marker["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"The home {self.path} has format {marker['format_version']}, and this showtell "
                f"reads up to {FORMAT_VERSION}. Upgrade showtell."
            )
        return marker
