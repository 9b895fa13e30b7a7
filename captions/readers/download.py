"""This module downloads and unpacks the public data sets.

It does not use pooch, which cannot resume a download, because COCO's largest archive is 13 GB.
"""

import shutil
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import filelock
import requests
import tenacity

from captions import progress
from captions.errors import InputError, ShowtellError, explaining, writing_to
from captions.readers.splits import SPLIT_LISTS
from captions.storage import atomic
from captions.storage.files import base_name


class Archive(NamedTuple):
    url: str
    size: int
    members: tuple[str, ...]
    """The top-level files and folders to unpack from the archive."""


_FLICKR = "https://github.com/jbrownlee/Datasets/releases/download/Flickr8k"
_COCO = "http://images.cocodataset.org/zips"
_KARPATHY = "https://cs.stanford.edu/people/karpathy/deepimagesent"
_FLICKR_TEXTS = ("Flickr8k.token.txt", *(name for name in SPLIT_LISTS if "Flickr" in name))

DATA_SETS = {
    "flickr8k": (
        Archive(f"{_FLICKR}/Flickr8k_text.zip", 2_340_801, _FLICKR_TEXTS),
        Archive(f"{_FLICKR}/Flickr8k_Dataset.zip", 1_115_419_746, ("Flicker8k_Dataset",)),
    ),
    "coco": (
        Archive(f"{_KARPATHY}/caption_datasets.zip", 36_745_453, ("dataset_coco.json",)),
        Archive(f"{_COCO}/train2014.zip", 13_510_573_713, ("train2014",)),
        Archive(f"{_COCO}/val2014.zip", 6_645_013_297, ("val2014",)),
    ),
}

_ATTEMPTS, _PAUSE = 8, tenacity.wait_exponential(max=15)  # each attempt resumes the last one
_TIMEOUT = 60
_CHUNK = 1 << 16
_MEGABYTE = 10**6


def download(name: str, folder: str | Path) -> None:
    """Download and unpack a data set. If it was interrupted, calling it again resumes it."""
    if name not in DATA_SETS:
        raise InputError(f"There is no data set named {name!r}, only {' and '.join(DATA_SETS)}.")
    folder = Path(folder)
    with explaining(f"The folder {folder} cannot be made"), writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".download.lock", timeout=0)
    with explaining(f"Writing to {folder} failed", ShowtellError), writing_to(folder):
        try:
            with lock:
                _complete(DATA_SETS[name], folder)
        except filelock.Timeout:
            raise InputError(f"Another download into {folder} is running. Wait for it.") from None


def _complete(archives: tuple[Archive, ...], folder: Path) -> None:
    atomic.tidy(folder)
    wanted = {
        archive: folder / f".{base_name(archive.url)}.part"
        for archive in archives
        if not all((folder / member).exists() for member in archive.members)
    }
    # Photos unpack to about the size of their archive, and one archive is kept at a time.
    sizes = [archive.size for archive in wanted]
    _require_room(folder, sum(sizes) + max(sizes, default=0) - sum(map(_size, wanted.values())))
    for archive, part in wanted.items():
        _fetch(archive, part)
        try:
            _unpack(archive, part, folder)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            part.unlink()
            raise ShowtellError(
                f"The download of {archive.url} is damaged ({error}). Run the command again."
            ) from None
        part.unlink()


def _fetch(archive: Archive, part: Path) -> None:
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(requests.RequestException),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        wait=_PAUSE,
        reraise=True,
    )
    try:
        if _size(part) != archive.size:
            retrying(_fetch_rest, archive, part)
    except requests.RequestException as error:
        raise ShowtellError(
            f"{archive.url} could not be fetched ({type(error).__name__}). Run the command again "
            f"to resume from {_size(part):,} of its {archive.size:,} bytes."
        ) from None


def _fetch_rest(archive: Archive, part: Path) -> None:
    start = _size(part) if _size(part) < archive.size else 0
    headers = {"Accept-Encoding": "identity", "Range": f"bytes={start}-"}
    with requests.get(archive.url, headers=headers, stream=True, timeout=_TIMEOUT) as response:
        if response.status_code >= 500:
            response.raise_for_status()
        if response.status_code not in (200, 206):
            raise ShowtellError(
                f"{archive.url} answered {response.status_code} {response.reason}. Check any "
                "proxy, or try again later."
            )
        done = start if response.status_code == 206 else 0  # some servers send it all again
        wrong_size = ShowtellError(
            f"{archive.url} is not the expected {archive.size:,} bytes long. The file has changed, "
            "or a proxy answered in its place. Check any proxy, and run the command again."
        )
        if response.headers.get("Content-Length") not in (None, str(archive.size - done)):
            raise wrong_size
        label, total = f"{base_name(archive.url)} (MB)", archive.size // _MEGABYTE + 1
        with part.open("ab" if done else "wb") as file:
            for chunk in response.iter_content(_CHUNK):
                before, done = done, done + len(chunk)
                if done > archive.size:
                    file.truncate(0)
                    raise wrong_size
                file.write(chunk)
                if done == archive.size or done // _MEGABYTE > before // _MEGABYTE:
                    progress.advance(label, done // _MEGABYTE + (done == archive.size), total)
        if done < archive.size:
            raise requests.ConnectionError("the connection closed early")


def _unpack(archive: Archive, part: Path, folder: Path) -> None:
    with zipfile.ZipFile(part) as zipped:
        files = [item for item in zipped.infolist() if not item.is_dir()]
        for item in files:
            if {"", ".."} & set(item.filename.replace("\\", "/").split("/")):
                raise zipfile.BadZipFile(f"the path {item.filename} leads out of the folder")
        for member in archive.members:
            if (folder / member).exists():
                continue
            items = [item for item in files if item.filename.split("/")[0] == member]
            if not items:
                raise zipfile.BadZipFile(f"{member} is not in it")
            _require_room(folder, sum(item.file_size for item in items))
            with atomic.staged(folder / member) as stage:
                for done, item in enumerate(items, 1):
                    target = stage.joinpath(*item.filename.split("/")[1:])
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with zipped.open(item) as packed, target.open("wb") as unpacked:
                        shutil.copyfileobj(packed, unpacked)
                    progress.advance(f"Unpacking {member}", done, len(items))


def _require_room(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"{folder} needs {needed / 1e9:.1f} GB free, but has {free / 1e9:.1f} GB. Free some "
            "space, or download to another folder."
        )


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
