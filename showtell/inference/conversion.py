"""Implement `showtell export`: convert a model to ONNX, and check the copy on eval photos."""

import hashlib
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

from captions import progress
from captions.errors import InputError, ShowtellError
from captions.metrics import Scorer
from captions.photos.normalise import normalise
from captions.readers.dataset import Photo
from captions.settings import DataSettings
from captions.storage import atomic
from pipeline.home.folder import Home
from showtell.inference import evaluation
from showtell.inference.captioning import Reader
from trainer.captioners.kinds import LazyCaptioner, open_captioner
from trainer.hardware import machine
from trainer.stored import manifest
from trainer.stored.card import CARD, EXTRAS, read_card

MIN_SAME_SHARE = 0.96  # share of captions that float32 must repeat; rounding changes a few
RANGE_PHOTOS = 16


def data_of(model: Path, home: str) -> DataSettings:
    from pipeline.home.metadata import Metadata

    place = evaluation.home_of(model, home)
    runs = [run for run in Metadata(place).runs() if run.finished] if place.exists else []
    if not runs:
        return DataSettings()
    data = DataSettings(**runs[-1].config["data"])
    return data if data.path else data.model_copy(update={"path": str(place.scenes)})


def export(
    model: Path,
    folder: Path,
    data: DataSettings,
    most_photos: int,
    int8: bool,
    max_drop: float,
    home: Home,
) -> dict[str, Any]:
    """Convert a model to ONNX, and keep the copy only if it captions eval photos well enough."""
    _check(model, folder, data)
    original = open_captioner(model)
    photos = _sample(original, data, "eval", most_photos)
    samples = _training_photos(original, data) if int8 else []

    from showtell.inference.certification import Certifier, require_checker
    from trainer.captioners.served import ServedModel
    from trainer.onnx import convert
    from trainer.onnx.runtime import OnnxModel

    certifier, certified = None, None
    try:
        if int8:
            require_checker(original, home)
            certifier = Certifier(home)
    except InputError as error:
        progress.warn(f"The int8 export will not be certified, and will publish nothing. {error}")

    with atomic.staged(folder.resolve()) as stage:
        exact = LazyCaptioner(model, original.card, partial(ServedModel, model, accelerate=False))
        with progress.working("Converting"):
            convert.write(cast(ServedModel, exact.loaded()), model, stage, int8, samples)
        # Compare int8 with the original as it is served. Compare float32 with the original in
        # float32, because bfloat16 changes some captions.
        original = original if int8 and original.card.cpu_precision else exact
        del exact
        expected = evaluation.texts(original, photos)
        del original
        machine.release_memory()
        exported = LazyCaptioner(
            stage, read_card(stage), partial(OnnxModel, stage, accelerate=int8)
        )
        found = evaluation.texts(exported, photos)
        scorer = Scorer([photo.captions for photo in photos])
        cider, before = (scorer.score(texts)["cider"] for texts in (found, expected))
        same = sum(a == b for a, b in zip(found, expected, strict=True)) / len(photos)
        if int8 and not before - cider <= max_drop:
            least, most = scorer.paired_interval(expected, found, "cider")
            raise ShowtellError(
                f"In int8, CIDEr on {len(photos):,} eval photos falls from {before:.1f} to "
                f"{cider:.1f}, by more than {max_drop:g}. The 95% interval of that fall is "
                f"{least:.1f} to {most:.1f}. Nothing was written. Leave out --int8, or raise "
                "--max-cider-drop."
            )
        if not int8 and same < MIN_SAME_SHARE:
            raise ShowtellError(
                f"The ONNX model repeats only {same:.0%} of the original model's captions of "
                f"{len(photos):,} eval photos, where {MIN_SAME_SHARE:.0%} are needed. Nothing was "
                "written. Use the SavedModel instead."
            )
        if not int8:  # also try it with the settings that serving uses
            evaluation.texts(open_captioner(stage), photos[:1])
        if certifier:
            certified = certifier.certify(exported, name=folder)
        megabytes = sum(path.stat().st_size for path in stage.rglob("*") if path.is_file()) / 1e6
        _require_replaceable(folder)  # the conversion took minutes
        atomic.remove(folder.resolve())
    return {
        "path": str(folder),
        "format": "onnx",
        "int8": int8,
        "megabytes": megabytes,
        "photos": len(photos),
        "same_captions": same,
        "cider": cider,
        "saved_model_cider": before,
        "promise": read_card(folder).promise,
        "certified": certified,
    }


def _sample(model: LazyCaptioner, data: DataSettings, split: str, count: int) -> list[Photo]:
    """Return a repeatable sample of a split's photos that does not depend on their order."""
    try:
        photos, _ = evaluation.choose_photos(model, data, split)
    except InputError as error:
        raise InputError(
            f"The export needs {split} photos. Name the data with --data PATH. {error}"
        ) from None
    return sorted(photos, key=lambda p: hashlib.sha256(repr(p.captions).encode()).digest())[:count]


def _training_photos(model: LazyCaptioner, data: DataSettings) -> list[bytes]:
    """Return training photos to set the int8 ranges. Using eval photos would bias the check."""
    reader, photos = Reader(), _sample(model, data, "train", RANGE_PHOTOS)
    return [normalise(reader.read(photo.path), model.card.keeps_lossless) for photo in photos]


def _require_replaceable(folder: Path) -> None:
    if not any(folder.glob("*")):
        return
    listed = folder / manifest.MANIFEST
    if not (listed.exists() and (folder / EXTRAS / CARD).exists() and read_card(folder).onnx):
        raise InputError(f"{folder} is not empty, and is not an ONNX export. Give a new folder.")
    ours = {listed, folder / EXTRAS}
    with suppress(ValueError):
        ours |= {folder / name for name in manifest.files(folder)}
    if others := sorted({*folder.rglob("*")} - ours):
        raise InputError(
            f"{others[0]} is not part of the earlier export in {folder}, which would be replaced. "
            "Move that file, or give a new folder."
        )


def _check(model: Path, folder: Path, data: DataSettings) -> None:
    about = read_card(model)
    if about.onnx:
        raise InputError(f"{model} is an ONNX model already. Give --model the SavedModel.")
    if not about.pixels:
        raise InputError(
            f"The model in {model} is from release 0.1, which cannot be converted. Repeat the run "
            "that made it, which exports it again from its checkpoint without training."
        )
    _require_replaceable(folder)
    if not os.access(next(p for p in folder.absolute().parents if p.exists()), os.W_OK):
        raise InputError(f"Cannot write {folder}: the folder above it is read-only.")
    if data.path is None:
        raise InputError("The export is checked on eval photos. Name them with --data PATH.")
