"""`showtell export`: an ONNX copy of a model, which is kept only if it passes a check on `eval`."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from captions import progress
from captions.errors import InputError, ShowtellError
from captions.metrics import Scorer
from captions.settings import DataSettings
from captions.storage import atomic
from pipeline.home.folder import Home
from showtell.inference import evaluation
from trainer.captioners.kinds import open_captioner
from trainer.hardware import machine
from trainer.stored import manifest
from trainer.stored.card import CARD, EXTRAS, read_card

LEAST_SAME = 0.96  # of the captions, in float32. Rounding tips a few near-ties in the search.


def data_of(model: Path, home: str) -> DataSettings:
    """What the last finished run read: in the home that holds the model, or else in `home`."""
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
    """An int8 export is certified on the `eval` photos of `home`, if it has any."""
    _check(model, folder, data)
    original = open_captioner(model)
    try:
        photos, _ = evaluation.choose_photos(original, data, "eval")
    except InputError as error:
        raise InputError(
            f"The export is checked on eval photos, which --data names. {error}"
        ) from None
    photos.sort(key=lambda photo: hashlib.sha256(repr(photo.captions).encode()).digest())
    photos = photos[:most_photos]

    from showtell.inference.certification import Certifier, require_checker
    from trainer.captioners.served import ServedModel
    from trainer.onnx import convert

    certifier, certified = None, None
    try:
        if int8:
            require_checker(original)
            certifier = Certifier(home)
    except InputError as error:
        progress.warn(f"The int8 export will not be certified, and will publish nothing. {error}")

    with atomic.staged(folder.resolve()) as stage:
        with progress.working("Converting"):
            convert.write(cast(ServedModel, original.loaded()), model, stage, int8)
        expected = evaluation.texts(original, photos)
        del original
        machine.release_memory()
        exported = open_captioner(stage)
        found = evaluation.texts(exported, photos)
        scorer = Scorer([photo.captions for photo in photos])
        cider, before = (scorer.score(texts)["cider"] for texts in (found, expected))
        same = sum(a == b for a, b in zip(found, expected, strict=True)) / len(photos)
        if int8 and not before - cider <= max_drop:
            raise ShowtellError(
                f"In int8, CIDEr on {len(photos):,} eval photos falls from {before:.1f} to "
                f"{cider:.1f}, by more than {max_drop:g}. Nothing was written. Leave out --int8, "
                "or raise --max-cider-drop."
            )
        if not int8 and same < LEAST_SAME:
            raise ShowtellError(
                f"The ONNX model repeats only {same:.0%} of the captions of {len(photos):,} eval "
                f"photos, where {LEAST_SAME:.0%} are needed. Nothing was written."
            )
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


def _require_replaceable(folder: Path) -> None:
    if not any(folder.glob("*")):
        return
    listed = folder / manifest.MANIFEST
    if not (listed.exists() and (folder / EXTRAS / CARD).exists() and read_card(folder).onnx):
        raise InputError(f"{folder} is not empty, and is no ONNX export. Give a new folder.")
    ours = {listed, folder / EXTRAS}
    with suppress(ValueError):
        ours |= {folder / name for name in manifest.files(folder)}
    if others := sorted({*folder.rglob("*")} - ours):
        raise InputError(f"{others[0]} is no part of that export. Move it, or give a new folder.")


def _check(model: Path, folder: Path, data: DataSettings) -> None:
    about = read_card(model)
    if about.onnx:
        raise InputError(f"{model} is an ONNX model already. Name the SavedModel.")
    if not about.pixels:
        raise InputError(
            f"The model in {model} is from release 0.1, which cannot be converted. The same "
            "`showtell run` exports it again from its checkpoint, without training."
        )
    _require_replaceable(folder)
    if not os.access(next(p for p in folder.absolute().parents if p.exists()), os.W_OK):
        raise InputError(f"Cannot write {folder}: the folder above it is read-only.")
    if data.path is None:
        raise InputError("The export is checked on eval photos. Name them with --data PATH.")
