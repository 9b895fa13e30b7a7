"""Photos to captions, in batches: for the commands that use a model, and for Python."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from PIL import Image

from captions import progress
from captions.errors import InputError
from captions.photos.normalise import PHOTO_SUFFIXES, PhotoError, from_image, normalise, read_file
from captions.readers.source import photos_under
from captions.storage.files import Files, LocalFiles, stem
from captions.text.context import Context
from components.artifacts.serving import Serving
from pipeline.home.folder import Home
from showtell.inference.people import NOBODY, People, Subject
from trainer.captioners.captioner import Captioner
from trainer.captioners.store import Store
from trainer.encoders.settings import EncoderSettings
from trainer.model.family import family
from trainer.request import AS_EXPORTED, Options, Request, Row
from trainer.settings import ModelSettings, SearchSettings
from trainer.stored.card import read_card

# A batch is closed by whichever of these it reaches first.
BATCH_PHOTOS = 16
BATCH_PIXELS = 32_000_000
BATCH_BYTES = 64_000_000

Source = str | bytes | Image.Image  # a file's path, its contents, or pixels
Photo = bytes | PhotoError  # JPEG or PNG, or why there is none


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
        from trainer.captioners.served import ServedModel

        return ServedModel(model)
    except ModuleNotFoundError as error:
        raise InputError(
            f"The model in {model} needs {error.name}, which is not installed. "
            "requirements/serve.txt runs every model, and requirements/onnx.txt only ONNX exports."
        ) from None


def load_pretrained(model: ModelSettings, search: SearchSettings) -> Captioner:
    """The pretrained captioner, untuned. Its weights are found before TensorFlow is imported."""
    backbone = family(model.name).locate(model, EncoderSettings(), grid=True)
    from trainer.pretrained.untuned import UntunedModel

    with progress.working(f"Loading {backbone.name}"):
        return UntunedModel(backbone, model, search)


def find_photos(paths: Iterable[str | Path]) -> list[str]:
    """Each file as it is named, and the photos under each folder in order of name."""
    found = []
    for path in map(str, paths):
        if not os.path.exists(path):
            raise InputError(f"There is no file or folder {path}.")
        inside = photos_under(path, LocalFiles()) if os.path.isdir(path) else [path]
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


def answer(model: Captioner, requests: Iterable[Request[Photo]]) -> Iterator[Row]:
    """The row of each, in order. They have the same options."""
    for batch in _batches(requests):
        yield from _answer(model, batch)


def caption_sources(
    model: Captioner,
    sources: Sequence[Source],
    options: Options = AS_EXPORTED,
    files: Files | None = None,
    store: Store | None = None,
    keep: Callable[[Row], None] | None = None,
    contexts: Sequence[Context] = (),
    people: People = NOBODY,
) -> list[Row]:
    """The JSON of `showtell caption`. Local files that a `store` knows are not captioned again.

    `keep` is given each row as soon as it exists. `contexts` has one for each source, or none.
    """
    model.require_support(options)
    contexts, files = contexts or [{}] * len(sources), files or LocalFiles()
    given = zip(sources, contexts, strict=True)
    requests = [Request(source, options, model.context_of(row)) for source, row in given]
    keys = [each.with_photo(stamp(str(each.photo))).digest for each in requests] if store else []
    hashes = (file_hash(each, files, people) if people.has_home else "" for each in sources)
    about = [
        Subject.of(h, row, model.card.context) for h, row in zip(hashes, contexts, strict=True)
    ]
    rows: dict[int, Row] = {}

    def finish(number: int, row: Row) -> None:
        rows[number] = named(sources[number], number) | row
        if keep:
            keep(rows[number])

    # A store has only the model's words, so that it hides no later verdict.
    stored = {n: store[key] for n, key in enumerate(keys) if store and key in store}
    if stored:
        progress.say(f"{len(stored):,} of {len(sources):,} photos were finished before.")
    for number, subject in enumerate(about):
        if number in stored:
            finish(number, people.answer(stored[number], subject, model.card))
        elif not options.n_best and (theirs := people.words_for(subject)):
            finish(number, theirs)
    left = [number for number in range(len(sources)) if number not in rows]
    progress.advance("Captioning", 0, len(left))
    ready = (requests[n].with_photo(read(model, sources[n], files)) for n in left)
    for done, (number, row) in enumerate(zip(left, answer(model, ready), strict=True), 1):
        people.record(about[number].file_hash, row, contexts[number])
        if store:
            store.add({keys[number]: row})
        finish(number, people.answer(row, about[number], model.card))
        progress.advance("Captioning", done, len(left))
    return [rows[number] for number in range(len(sources))]


def file_hash(source: Source, files: Files, people: People = NOBODY) -> str:
    """By which verdicts know a photo. Empty for pixels, or a file that cannot be read."""
    if isinstance(source, Image.Image):
        return ""
    try:
        return people.identify(read_file(source, files) if isinstance(source, str) else source)
    except PhotoError:
        return ""


def stamp(path: str) -> str:
    """A text that changes if a local file does."""
    try:
        found = os.stat(path)
    except OSError:
        return path
    return f"{os.path.abspath(path)} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def named(source: Source, position: int = 0) -> Row:
    """A photo that is no file has its position for an id."""
    if isinstance(source, str):
        return {"image_id": stem(source), "file": source}
    return {"image_id": str(position), "file": None}


def _batches(requests: Iterable[Request[Photo]]) -> Iterator[list[Request]]:
    batch: list[Request] = []
    pixels = size = 0
    for request in requests:
        batch.append(request)
        if isinstance(photo := request.photo, bytes):
            with Image.open(io.BytesIO(photo)) as header:
                pixels, size = pixels + header.width * header.height, size + len(photo)
        if len(batch) == BATCH_PHOTOS or pixels >= BATCH_PIXELS or size >= BATCH_BYTES:
            yield batch
            batch, pixels, size = [], 0, 0
    if batch:
        yield batch


def _answer(model: Captioner, batch: list[Request]) -> list[Row]:
    try:
        found = iter(model.answer([each for each in batch if isinstance(each.photo, bytes)]))
    except InputError as error:
        # TensorFlow refuses a few photos that Pillow reads, and with them their whole batch.
        if len(batch) == 1:
            return [{"error": str(error)}]
        return [row for request in batch for row in _answer(model, [request])]

    def row_of(request: Request) -> Row:
        if not isinstance(request.photo, bytes):
            return {"error": str(request.photo)}
        if not (rows := [caption.row() for caption in next(found)]):
            return {"error": "no caption meets the constraints"}
        return rows[0] | ({"captions": rows} if request.options.n_best else {})

    return [row_of(request) for request in batch]
