"""This module reads the model card and the other metadata in an exported model's assets.extra/."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from captions.errors import InputError
from captions.photos.identity import PhotoIds
from trainer.stored import migration

FORMAT_VERSION = 3

EXTRAS = "assets.extra"
CARD = "model_card.json"
VOCABULARY = "vocabulary.json"
TRAINED_HASHES = "trained_hashes.json"
TRAINING = "training.json"
TOKENIZER = "tokenizer.json"
PHOTO_IDS = "photo_ids.json"


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True, protected_namespaces=())


class StoredFeatures(_Part):
    key: str
    grid_size: int | None


class Pixels(_Part):
    side: int
    resampling: str


class Onnx(_Part):
    int8: bool
    made_from: str  # the SavedModel's id

    @property
    def model_id(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


class Endpoint(_Part):
    """The details needed to reconnect to a remote OpenAI-compatible model, without secrets."""

    host: str
    address: str  # a digest of the base URL
    prompt: str
    examples: list[tuple[str, dict[str, str]]]  # captions, each with its context
    home: str | None  # the home that caches its answers
    checker: str | None  # the folder of the model whose Checker scores its captions


class Promise(_Part):
    precision: float
    published_share: float  # the share of the held-out photos whose captions are published
    photos: int  # how many held-out captions are published; `wrong` counts errors among them
    wrong: int


class Calibration(_Part):
    """The fitted numbers that turn a caption's score into a confidence and a publish decision."""

    photos: int
    slope: float
    intercept: float
    unfamiliar_above: float
    precision: float
    thresholds: dict[float, float | None]  # by precision
    promise: Promise | None = None
    reason: str = "low confidence"  # the reason given to a caption below the threshold
    # For each context column, in order: whether enough calibrating rows had it empty.
    may_be_empty: dict[str, bool] = {}
    needs_verdicts: bool = False  # the promise would be clearly smaller without people's verdicts
    to_judge: int = 0  # how many captions an audit could review to lower the threshold
    on_trial: bool = False  # an earlier promise was withdrawn, and spot checks must come first

    @property
    def threshold(self) -> float | None:
        return self.thresholds[self.precision]


class ModelCard(_Part):
    """A model's identity, settings and calibration. docs/serving-signatures.md lists the fields."""

    format_version: int = FORMAT_VERSION
    model: str
    model_id: str
    weights_id: str
    uncalibrated_id: str  # equal for models that differ only in their calibration
    former_ids: list[str] = []
    features: StoredFeatures | None
    has_attention: bool
    context: list[str] = []
    context_values: dict[str, list[str]] = {}  # older models: values used to find contradictions
    alternatives: list[str] = []  # the texts that an ONNX graph's `alternative` output indexes
    pixels: Pixels | None = None
    cpu_precision: str | None = None  # the precision that OpenVINO may use, if it runs the encoder
    keeps_lossless: bool = True  # whether it was trained on lossless WebP as PNG, and not as JPEG
    search: dict[str, int | float]
    bonus_tokens: int | None = None
    loop_tokens: int | None = None
    calibration: Calibration | None = None
    onnx: Onnx | None = None  # set for an ONNX export
    endpoint: Endpoint | None = None  # set for an `openai:NAME` captioner
    warm_started_from: str | None = None
    ancestors: list[str] = []  # the ids of every model that it descends from by warm starts
    settings: dict[str, Any] = {}
    data: dict[str, Any] = {}

    @property
    def ids(self) -> set[str]:
        """Return every id under which a rollback may have recorded this model as withdrawn."""
        return {self.model_id, self.weights_id, *self.former_ids}

    @property
    def source_id(self) -> str:
        """Return this SavedModel's id or, for an ONNX export, the id of its source SavedModel."""
        return self.onnx.made_from if self.onnx else self.model_id

    @property
    def calibrated_id(self) -> str:
        """Return the id of the model whose captions were used to calibrate this one's confidence.

        An ONNX export uses its source SavedModel's calibration until `showtell certify` is run.
        """
        return self.source_id if self.model_id == self.uncalibrated_id else self.model_id

    @property
    def is_int8(self) -> bool:
        return bool(self.onnx and self.onnx.int8)

    @property
    def is_uncertified_int8(self) -> bool:
        """Return whether this is an int8 export that is uncertified, and so cannot publish."""
        return self.is_int8 and self.calibrated_id != self.model_id

    @property
    def promise(self) -> dict[str, Any] | None:
        made = self.calibration and self.calibration.promise
        return made.model_dump() if made and not self.is_uncertified_int8 else None

    @property
    def tested_precision(self) -> float | None:
        """Return the publishing precision that people's spot checks should test, or None."""
        fitted = self.calibration
        is_tested = self.promise or (fitted and fitted.on_trial and fitted.threshold)
        return fitted.precision if fitted and is_tested else None

    @property
    def is_synthetic(self) -> bool:
        return self.data.get("synthetic", False)

    @property
    def taught_photos(self) -> int:
        return self.data.get("taught", 0)

    @property
    def keep_case(self) -> bool:
        return self.settings.get("vocabulary", {}).get("keep_case", False)

    def with_calibration(self, fitted: Calibration) -> "ModelCard":
        """Return a copy of this metadata with a new confidence calibration, and so a new id."""
        name = hashlib.sha256(f"{self.uncalibrated_id} {fitted.model_dump_json()}".encode())
        settings = self.settings | {"confidence": {"precision": fitted.precision}}
        changes = {"model_id": name.hexdigest(), "calibration": fitted, "settings": settings}
        return self.model_copy(update=changes)


def lacks_context(context: Mapping[str, str], may_be_empty: Mapping[str, bool]) -> bool:
    """Return whether a table cell given with a photo is empty, in a column that must be filled."""
    return not all(value or may_be_empty.get(name) for name, value in context.items())


def read_card(model_dir: str | Path) -> ModelCard:
    stored = _read(model_dir, CARD, dict)
    version = stored.get("format_version")
    if not isinstance(version, int):
        raise InputError(f"{model_dir} is not a showtell model: {CARD} has no format_version.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"The model in {model_dir} has format {version}, and this showtell reads up to "
            f"{FORMAT_VERSION}. Upgrade showtell."
        )
    try:
        return ModelCard.model_validate(migration.card(stored))
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        path = Path(model_dir) / EXTRAS / CARD
        raise InputError(
            f"{path} is damaged at {place}: {fault['msg'].lower()}. If it is a copy, copy it again."
        ) from None


def trained_hashes(model_dir: str | Path) -> set[str]:
    """Return the hashes of the photos that this model or its warm-start ancestors trained on."""
    return set(_read(model_dir, TRAINED_HASHES, list))


def photo_ids(model_dir: str | Path) -> PhotoIds:
    trained = trained_hashes(model_dir)
    is_old = migration.is_of_format_1(model_dir)
    stored = {"by_file": False} if is_old else _read(model_dir, PHOTO_IDS, dict)
    return PhotoIds.from_json({"eval_share": migration.EVAL_SHARE, **stored, "trained": trained})


def photo_ids_of(models: Iterable[Path]) -> PhotoIds:
    """Merge the photo ids and splits that these models recorded. Give the oldest model first."""
    known = PhotoIds()
    for model in models:
        with suppress(InputError):
            known = photo_ids(model).updated(known)
    return known


def vocabulary(model_dir: str | Path) -> list[str]:
    return _read(model_dir, VOCABULARY, list)


def training(model_dir: str | Path) -> dict[str, Any]:
    return _read(model_dir, TRAINING, dict)


def _read(model_dir: str | Path, name: str, kind: type) -> Any:
    path = Path(model_dir) / EXTRAS / name
    try:
        value = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{model_dir} is not a showtell model: it has no {EXTRAS}/{name}."
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}.") from error
    if not isinstance(value, kind):
        raise InputError(
            f"{path} is damaged: it does not hold a JSON {kind.__name__}. "
            "If it is a copy, copy it again."
        )
    return value
