"""What a home knows of its photos' earlier splits."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from captions import atomic, progress
from captions.errors import InputError
from captions.photos.identity import PhotoIds
from captions.records import SPLITS
from components.artifacts import layout

_FILE = "splits.json"
_MODELS = ("serving/[0-9]*", "artifacts/Trainer/model/*/Format-Serving")


def recall(home: Path, ids: PhotoIds) -> PhotoIds:
    from trainer import card  # slow to import for `--help`

    trained: set[str] = set()
    for model in (path for pattern in _MODELS for path in home.glob(pattern)):
        with suppress(InputError):  # half-written or damaged, which other steps deal with
            trained |= card.trained_hashes(model)
    return replace(ids, trained=frozenset(trained), placed=_read(home / _FILE))


def remember(home: Path, placed: dict[str, str]) -> None:
    atomic.write_json(home / _FILE, placed)


def _read(path: Path) -> dict[str, str]:
    try:
        return {photo: split for photo, split in layout.read(path).items() if split in SPLITS}
    except FileNotFoundError:
        return {}
    except (ValueError, AttributeError):
        progress.warn(f"{path} is damaged. A run rebuilds it; trained photos stay in train.")
        return {}
