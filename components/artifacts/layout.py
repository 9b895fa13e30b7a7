"""This module names the files inside each step's artifacts, for their writers and readers."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# ImportHome's `state`
STATE = "state.json"
# CaptionExampleGen's `captions`
SUMMARY = "summary.json"
WORD_COUNTS = "word_counts.json"
PHOTO_IDS = "photo_ids.json"
COPIES = "copies.json"
GROUPS = "groups.json"  # lists of the hashes of two or more photos of one product or scene
# BaselineCheck's `drift`
DRIFT = "drift.json"
# ImageEncoder's `encoded`
SOURCES = "sources.json"
HASHES = "hashes.json"
EDITED_COPIES = "edited_copies.json"
UNTAUGHT = "untaught.json"  # the teacher's photos that are edited copies of held-out photos
BASE_WEIGHTS = "weights"  # a folder in the feature store, not in the artifact
# Trainer's `model_run`
CHECKPOINTS = "checkpoints.json"
# Tuner's `tuner_results`
TRIALS = "trials.json"
# Calibrator's `audit`
AUDIT = "audit.json"
RELIABILITY = "reliability.json"
# Evaluator's `evaluation`
SCORES = "scores.json"
PHOTOS = "photos.json"
GALLERY = "gallery.json"
INTERVALS = "intervals.json"
BASELINES = "baselines.json"
ERRORS = "confidence.json"
# Evaluator's `blessing`
BLESSING = "verdict.json"
# Pusher's `pushed_model`
PUSH = "push.json"


def split(examples: Path, name: str) -> Path:
    return examples / f"Split-{name}"


def saved_model(model: Path) -> Path:
    return model / "Format-Serving"


def read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def records(examples: Path, name: str) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield each record of a split with the path of its shard, without importing TensorFlow."""
    from captions.readers.containers import tfrecord

    for shard in filter(Path.is_file, sorted(split(examples, name).glob("*-of-*.tfrecord"))):
        yield from ((shard, row) for row in tfrecord.rows_of_shard(shard))
