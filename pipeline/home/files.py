"""This module lists the files that showtell makes in a home, which are all that it may delete.

Verdicts, splits, pushed models and the history cannot be rebuilt. They are written atomically, and
each has a second copy to restore it from. All other files are caches: code that reads a damaged one
deletes and rebuilds it. Nothing is deleted through a symbolic link.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from captions.storage import atomic

_MODEL = r"(saved_model\.pb|fingerprint\.pb|(variables|assets|assets\.extra)/.+)"
_STEP = (
    "ImportHome|CaptionExampleGen|ImportSchemaGen|StatisticsGen|ExampleValidator|BaselineCheck"
    "|Transform|ImageEncoder|Trainer|Tuner|Calibrator|Evaluator|Pusher"
)
# For each folder of the home: a pattern for a deletable entry, and one for the files inside it.
_DELETABLE = {
    "serving": (r"\d+", _MODEL),
    "serving-backup": (r"[0-9a-f]{20}", _MODEL),
    "artifacts": (rf"({_STEP})/(\w+/\d+|\.system)", r".+"),
    "checkpoints": (
        r"[0-9a-f]{20}/phase\d+-[0-9a-f]{16}",
        r"checkpoint\.safetensors|(result|tensorboard)/.+",
    ),
    "features": (
        r"[\w.-]+-[0-9a-f]{16}-p\d+",
        r"manifest\.json(\.copy)?|chunk-\w+\.safetensors|weights/.+",
    ),
    "predictions": (r"[0-9a-f]{64}\.[\w.]+", ""),
    "runs": (r"[\w.-]+", r"report\.html|log\.txt|announc(ed|ing)"),
}
_OTHERS = (
    *("synthetic-scenes", "tensorboard", "tuned", "skipped.json", "splits.json", "cluster.json"),
    *("metadata.sqlite", "metadata.sqlite.gz", "lease", "lock-holder"),
    *("authorship", "pictures", "exports.json", "certificates.json"),
    *("answers", "style-examples.json"),
)
_VERDICTS = ("reviews", "reviews-backup")


def clashes(folder: Path) -> list[str]:
    """Return the names in `folder` that showtell would need in order to create a home there.

    Models and verdicts that were copied from another home do not count.
    """
    names = [name for name in (*_DELETABLE, *_OTHERS, *_VERDICTS) if _holds_any(folder / name)]
    if all((path / "assets.extra").is_dir() for path in children(folder / "serving")):
        names = [name for name in names if name != "serving" or (folder / name).is_file()]
    copied = [name for name in _VERDICTS if (folder / name / "verdicts.jsonl").exists()]
    return [name for name in names if name not in copied]


def made(home: Path, folder: str) -> list[Path]:
    """Return the entries of `home / folder` that showtell made, and that hold no user's files."""
    name, inside = _DELETABLE[folder]
    stage = rf"(.+/)?{atomic.STAGE}(/.+)?"
    return [
        path
        for path in _walk(home / folder, name.count("/") + 1)
        if re.fullmatch(name, path.relative_to(home / folder).as_posix())
        and (path.is_dir() if inside else path.is_file())
        and all(
            re.fullmatch(f"{inside}|{stage}", file.relative_to(path).as_posix(), re.DOTALL)
            for file in path.rglob("*")
            if file.is_symlink() or not file.is_dir()
        )
    ]


def leftovers(home: Path) -> list[Path]:
    folders = [home, *(p for name in _DELETABLE for p in _walk(home / name, 2) if p.is_dir())]
    found = {path for folder in folders for path in atomic.leftovers(folder)}
    return [path for path in found if found.isdisjoint(path.parents)]


def _walk(path: Path, depth: int) -> Iterator[Path]:
    if not path.is_symlink():
        yield path
        for child in children(path) if depth else ():
            yield from _walk(child, depth - 1)


def children(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if folder.is_dir() else []  # a glob would miss broken links


def _holds_any(path: Path) -> bool:
    """Return whether anything is at `path`. An empty folder, or a link to one, does not count."""
    return bool(children(path)) if path.is_dir() else path.exists() or path.is_symlink()
