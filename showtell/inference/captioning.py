"""Photos to captions, in batches: for the commands that use a model, and for Python."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from captions import progress
from captions.errors import InputError
from captions.files import Files, LocalFiles, stem, suffix
from captions.photos.normalise import PHOTO_SUFFIXES, PhotoError, from_image, normalise, read_file
from captions.readers.source import visible_files
from components.artifacts.serving import Serving
from pipeline.home.folder import Home
from showtell.inference.decoding import AS_SERVED, Search
from trainer.backbone import locate
from trainer.card import read_card
from trainer.encoders.settings import EncoderSettings
from trainer.export.captioner import Caption, Captioner
from trainer.settings import MAX_SEED, ModelSettings, SearchSettings

# A batch is closed by whichever of these it reaches first.
BATCH_PHOTOS = 16
BATCH_PIXELS = 32_000_000
BATCH_BYTES = 64_000_000

Source = str | bytes | Image.Image  # a file's path, its contents, or pixels
Photo = bytes | PhotoError  # JPEG or PNG, or why there is none
Row = dict[str, Any]


def find_model(model: str | Path | None, home: str | Path) -> Path:
    """`model`, or its newest version if it is a folder of them; else the one that `home` serves."""
    if model is None:
        path = Home(home).served_model()
    else:
        newest = Serving(Path(model)).current()
        path = newest.path if newest else Path(model)
    read_card(path)  # refuses what is no model
    return path


def version_of(model: Path) -> int:
    """A model that is not in a folder of versions counts as the first."""
    return int(model.name) if model.name.isdecimal() else 1


def load(model: Path) -> Captioner:
    """Only the runtime that it needs is imported: the other may not be installed."""
    try:
        if read_card(model).onnx:
            from trainer.onnx.runtime import OnnxModel

            return OnnxModel(model)
        from trainer.export.served import ServedModel
    except ModuleNotFoundError as error:
        raise InputError(
            f"The model in {model} needs {error.name}, which is not installed. "
            "requirements/serve.txt runs every model, and requirements/onnx.txt only ONNX exports."
        ) from None
    return ServedModel(model)


def load_pretrained(model: ModelSettings, search: SearchSettings) -> Captioner:
    """The pretrained captioner, untuned. Its weights are found before TensorFlow is imported."""
    backbone = locate(model, EncoderSettings(), grid=True)
    from trainer.pretrained.untuned import UntunedModel

    with progress.working(f"Loading {backbone.name}"):
        return UntunedModel(backbone, model, search)


def find_photos(paths: Iterable[str | Path]) -> list[str]:
    """Each file as it is named, and the photos under each folder in order of name."""
    found = []
    for path in map(str, paths):
        if not os.path.exists(path):
            raise InputError(f"There is no file or folder {path}.")
        inside = _photos_under(path) if os.path.isdir(path) else [path]
        if not inside:
            raise InputError(f"There are no photos ({', '.join(PHOTO_SUFFIXES)}) under {path}.")
        found += inside
    return found


def read(model: Captioner, source: Source, files: Files | None = None) -> Photo:
    """Prepared exactly as for that model's training."""
    try:
        if isinstance(source, Image.Image):
            return from_image(source)
        if isinstance(source, str):
            source = read_file(source, files or LocalFiles())
        return normalise(source, model.card.keeps_lossless)
    except PhotoError as error:
        return PhotoError(str(error))  # without the traceback, which holds on to the pixels


def caption_photos(
    model: Captioner, photos: Iterable[Photo], search: Search = AS_SERVED, first: int = 0
) -> Iterator[Row]:
    """For each photo, in order: `caption`, `log_prob`, `confidence` and so on, or else `error`."""
    for batch in caption_batches(model, photos, search, first):
        yield from batch


def caption_batches(
    model: Captioner, photos: Iterable[Photo], search: Search, first: int = 0
) -> Iterator[list[Row]]:
    """`first` counts the batches that came before these."""
    search.require_support(model)
    for number, batch in enumerate(_batches(photos), first):
        seed = ((search.seed or 0) + number * 1_000_003) % MAX_SEED  # new draws for each batch
        rows = iter(_caption(model, [p for p in batch if isinstance(p, bytes)], search, seed))
        yield [next(rows) if isinstance(p, bytes) else {"error": str(p)} for p in batch]


def caption_sources(
    model: Captioner,
    sources: Sequence[Source],
    search: Search = AS_SERVED,
    files: Files | None = None,
    first_batch: int = 0,
    keep: Callable[[list[Row]], None] | None = None,
) -> list[Row]:
    """The JSON of `showtell caption`. `keep` is given each batch's rows as soon as they exist."""
    rows: list[Row] = []
    progress.advance("Captioning", 0, len(sources))
    photos = (read(model, source, files) for source in sources)
    for batch in caption_batches(model, photos, search, first_batch):
        batch = [named(sources[n], n) | row for n, row in enumerate(batch, len(rows))]
        if keep:
            keep(batch)
        rows += batch
        progress.advance("Captioning", len(rows), len(sources))
    return rows


def named(source: Source, position: int = 0) -> Row:
    """A photo that is no file has its position for an id."""
    if isinstance(source, str):
        return {"image_id": stem(source), "file": source}
    return {"image_id": str(position), "file": None}


def _photos_under(folder: str) -> list[str]:
    paths = (info.path for info in visible_files(folder, LocalFiles()))
    return [path for path in paths if suffix(path) in PHOTO_SUFFIXES]


def _batches(photos: Iterable[Photo]) -> Iterator[list[Photo]]:
    batch: list[Photo] = []
    pixels = size = 0
    for photo in photos:
        batch.append(photo)
        if isinstance(photo, bytes):
            with Image.open(io.BytesIO(photo)) as header:
                pixels, size = pixels + header.width * header.height, size + len(photo)
        if len(batch) == BATCH_PHOTOS or pixels >= BATCH_PIXELS or size >= BATCH_BYTES:
            yield batch
            batch, pixels, size = [], 0, 0
    if batch:
        yield batch


def _caption(model: Captioner, photos: list[bytes], search: Search, seed: int) -> list[Row]:
    try:
        if search == AS_SERVED:
            found = [[caption] for caption in model.caption(photos)]
        else:
            found = model.search(photos, **search.arguments() | {"seed": seed})
    except InputError as error:
        # TensorFlow refuses a few photos that Pillow reads, and with them their whole batch.
        if len(photos) == 1:
            return [{"error": str(error)}]
        return [row for photo in photos for row in _caption(model, [photo], search, seed)]
    return [
        _row(captions[0]) | ({"captions": list(map(_row, captions))} if search.n_best > 1 else {})
        if captions
        else {"error": "no caption meets the constraints"}
        for captions in found
    ]


def _row(caption: Caption) -> Row:
    return {
        "caption": caption.text,
        "log_prob": caption.log_prob,
        "confidence": caption.confidence,
        "decision": caption.decision,
        **({"reason": caption.reason} if caption.decision == "review" else {}),
    }
