"""This module lists the files of `data.path`: a folder, a file, or a numbered or dated series."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cached_property

from captions import progress
from captions.errors import InputError
from captions.readers.splits import SPLIT_LISTS
from captions.records import PHOTO_SUFFIXES
from captions.settings import DataSettings
from captions.storage.files import HOME_MARKER, FileInfo, Files, base_name, join, parent, suffix

# This maps each module in containers/ to the file name endings that it reads.
_CONTAINERS = {
    "json_values": r"\.(json|jsonl|ndjson)",
    "delimited": r"\.(csv|tsv|txt|token|caption)",
    "workbook": r"\.xls[xm]",
    "metadata": r"\.xmp",
    "tar": r"\.(tar|tar\.gz|tgz)",
    "parquet": r"\.parquet",
    "tfrecord": r"(\.tfrec(ords?)?|\.records?|-\d{5}-of-\d{5})(\.gz)?",
}
_CONTAINER = re.compile(f"(?:{'|'.join(f'(?P<{k}>{v})' for k, v in _CONTAINERS.items())})$", re.I)
HIDDEN = re.compile(r"(^|/)(\.|~\$|__MACOSX/|@eaDir/)")
# What ships with COCO and Flickr8k besides captions. Some of it is very large.
_NOT_CAPTIONS = re.compile(
    r"(instances|person_keypoints|panoptic|stuff|image_info)_(train|val|test|unlabeled).*\.json"
    r"|(readme|licen[sc]e|.*\.lemma\.token|(expert|crowdflower)annotations)\.txt",
    re.IGNORECASE,
)
# This matches the end of a derived image's name, such as the `_mask` of `a_mask.png`.
COMPANION = re.compile(
    r"[-_. ](mask|masklabel|condlabel|seg|segmentation|matte|alpha|depth|thumb|thumbnail|edited)"
    r"[-_]?\d*$",
    re.IGNORECASE,
)
COMPANIONS_LEFT_OUT = "Masks and other pictures that are named after a photo are left out"
_COCO_PHOTOS = ("images", "train2014", "val2014", "train2017", "val2017")
_PLACEHOLDERS = {"{SPAN}": r"\d+", "{YYYY}": r"\d{4}", "{MM}": r"\d\d?", "{DD}": r"\d\d?"}


class Source:
    """One folder or annotation file of the data. Its files are listed once, on first use."""

    def __init__(self, path: str, settings: DataSettings, files: Files, span: str = "") -> None:
        self.path, self.settings, self.files, self.span = path, settings, files, span
        self.file = files.stat(path)
        self.folder = parent(path) if self.file else path
        self.photo_folders = [self.folder]
        if settings.photo_folder:
            self.photo_folders = [_tidy(settings.photo_folder)]
        elif base_name(self.folder) == "annotations":  # COCO keeps its photos beside this
            self.photo_folders += [join(parent(self.folder), name) for name in _COCO_PHOTOS]

    @cached_property
    def photos(self) -> list[FileInfo]:
        found = [info for info in self._in_photo_folders if suffix(info.path) in PHOTO_SUFFIXES]
        if self.settings.photo_folder and not found:
            raise InputError(
                f"There are no photos in data.photo_folder, {self.photo_folders[0]}. Correct that "
                "setting."
            )
        return found

    @cached_property
    def other_names(self) -> set[str]:
        paths = (info.path for info in self._in_photo_folders)
        return {base_name(path).lower() for path in paths if suffix(path) not in PHOTO_SUFFIXES}

    @cached_property
    def annotations(self) -> list[FileInfo]:
        if self.file:
            paths = (join(self.folder, name) for name in SPLIT_LISTS)
            lists = [info for info in map(self.files.stat, paths) if info and info != self.file]
            return [self.file, *lists]
        if not self._listing:
            raise InputError(
                f"There is no file at or under {self.path}. Check --data or data.path."
            )
        found = [
            info
            for info in self._listing
            if container_of(info.path)
            and not _NOT_CAPTIONS.fullmatch(base_name(info.path))
            and base_name(info.path) != self.settings.marker
        ]
        if teacher := self.settings.pseudo_labels:  # its files may lie among the data's
            own = [each for each in found if teacher not in (each.path, parent(each.path))]
            found = own or found
        if self.settings.files and not any(self.is_wanted(info.path) for info in found):
            raise InputError(f"data.files matches none of {self.describe()}. Correct or unset it.")
        return found

    @cached_property
    def others(self) -> list[str]:
        """A folder's files that are neither photos nor of a format that may hold captions."""
        paths = () if self.file else (info.path for info in self._listing)
        return [
            path
            for path in paths
            if suffix(path) not in PHOTO_SUFFIXES
            and not container_of(path)
            and base_name(path) != self.settings.marker
        ]

    def is_wanted(self, path: str) -> bool:
        patterns, name = self.settings.files, self.relative(path)
        return not patterns or any(name == each or fnmatchcase(name, each) for each in patterns)

    def describe(self) -> str:
        """Summarise the source's files for an error message: some names, and a count of photos."""
        paths = [info.path for info in ([self.file] if self.file else self._listing)]
        others = [self.relative(path) for path in paths if suffix(path) not in PHOTO_SUFFIXES]
        count = progress.counted(len(paths) - len(others), "photo")
        return f"{examples(others, 8)}{'' if self.file else f' and {count}'}" if others else count

    def shares_photos(self) -> bool:
        """Whether other annotation files, which are not being read, may caption the same folder."""
        if self.span:
            return bool(self.file or self.settings.photo_folder)
        return self.file is not None and any(
            info.path != self.path and suffix(info.path) == suffix(self.path)
            for info in self._listing
        )

    def relative(self, path: str) -> str:
        named = self.photo_folders[0] if suffix(path) in PHOTO_SUFFIXES else self.folder
        for folder in (named, self.folder, parent(self.folder)):
            if path.startswith(prefix := join(folder, "")):
                return path[len(prefix) :]
        return path

    @cached_property
    def _in_photo_folders(self) -> list[FileInfo]:
        return [
            info
            for folder in self.photo_folders
            for info in (
                self._listing if folder == self.folder else visible_files(folder, self.files)
            )
        ]

    @cached_property
    def _listing(self) -> list[FileInfo]:
        return visible_files(self.folder, self.files)


def sources(settings: DataSettings, files: Files) -> list[Source]:
    """Return the data folders or files to read, oldest first if `data.path` names a series."""
    if settings.path is None:
        raise InputError("No data was given. Pass --data, or set data.path.")
    path = _tidy(settings.path)
    if any(placeholder in path for placeholder in _PLACEHOLDERS):
        found = [Source(at, settings, files, span) for span, at in _spans(path, files)]
        if not found:
            raise InputError(
                f"No data span (folder or file) matches the pattern {path}. Check --data or "
                "data.path."
            )
    elif settings.window:
        raise InputError(
            "data.window keeps the newest data spans (numbered or dated folders or files), but "
            f"{path} has no {{SPAN}} or {{YYYY}}-{{MM}}-{{DD}}. Put one of those patterns in the "
            "path, or unset data.window."
        )
    else:
        found = [Source(path, settings, files)]
    if marker := settings.marker:
        waiting = [each for each in found if not files.stat(join(each.folder, marker))]
        found = [each for each in found if each not in waiting]
        if not found:
            raise InputError(
                f"Nothing at {path} has the file {marker} (data.marker) yet, which marks a folder "
                "as complete. Create that file, or unset data.marker."
            )
        if waiting:
            progress.say(
                f"Skipping data folders that lack {marker} (data.marker): "
                f"{examples(s.span for s in waiting)}."
            )
    return found[-settings.window :] if settings.window else found


def container_of(path: str) -> str | None:
    found = _CONTAINER.search(path[-30:])
    return found.lastgroup if found else None


def examples(items: Iterable[str], most: int = 5) -> str:
    listed = list(items)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(item[:120] for item in listed[:most]) + more


def _spans(pattern: str, files: Files) -> list[tuple[str, str]]:
    """Return the name and path of each folder or file that matches a {SPAN} or date pattern."""
    used = [placeholder for placeholder in _PLACEHOLDERS if placeholder in pattern]
    if used not in (["{SPAN}"], ["{YYYY}", "{MM}", "{DD}"]):
        raise InputError(f"{pattern} needs either {{SPAN}} or all of {{YYYY}}, {{MM}} and {{DD}}.")
    folder = parent(pattern[: min(map(pattern.index, used))])
    prefix = join(folder, "")
    expression = re.escape(pattern.removeprefix(prefix))
    for placeholder in used:
        name, escaped = placeholder.strip("{}"), re.escape(placeholder)
        expression = expression.replace(escaped, f"(?P<{name}>{_PLACEHOLDERS[placeholder]})", 1)
        expression = expression.replace(escaped, f"(?P={name})")
    span = re.compile(f"{expression}(?=/|$)")
    ages = {
        match[0]: [int(match[placeholder.strip("{}")]) for placeholder in used]
        for info in visible_files(folder, files)
        if (match := span.match(info.path[len(prefix) :]))
    }
    return [(name, prefix + name) for name in sorted(ages, key=lambda name: (ages[name], name))]


def visible_files(folder: str, files: Files) -> list[FileInfo]:
    """Return the files under a folder, except hidden files and those inside a showtell home."""
    start = len(join(folder, ""))
    found = [info for info in files.list(folder) if not HIDDEN.search(info.path[start:])]
    homes = tuple(
        info.path.removesuffix(HOME_MARKER) for info in found if base_name(info.path) == HOME_MARKER
    )
    if join(folder, "") in homes:
        raise InputError(f"{folder} is a showtell home. Give the data a folder of its own.")
    return sorted(info for info in found if not info.path.startswith(homes))


def photos_under(folder: str, files: Files) -> list[str]:
    """Return the paths of a folder's photos, and report how many other files the folder has."""
    paths = [info.path for info in visible_files(folder, files)]
    if endings := Counter(suffix(path) for path in paths if suffix(path) not in PHOTO_SUFFIXES):
        progress.say(not_photos(folder, endings))
    return [path for path in paths if suffix(path) in PHOTO_SUFFIXES]


def not_photos(folder: str, endings: Counter[str]) -> str:
    kinds = (f"{count:,} {ending or 'with no ending'}" for ending, count in endings.most_common())
    count = progress.counted(endings.total(), "non-photo file")
    return f"Ignored {count} in {folder}: {examples(kinds)}."


def _tidy(path: str) -> str:
    path = os.path.expanduser(path).rstrip("/") or "/"
    return path if "/" in path or path in (".", "..") else f"./{path}"
