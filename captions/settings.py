"""This module defines the `data` and `vocabulary` sections of the config."""

from collections import Counter

from pydantic import Field, field_validator, model_validator

from captions.limits import MAX_CONTEXT_COLUMNS
from captions.section import Section

# If a folder holds several formats, showtell reads the first of these whose photos it finds.
FORMATS = (
    *("karpathy", "coco", "flickr", "jsonl", "json", "table", "sidecar"),
    *("xlsx", "webdataset", "parquet", "tfrecord", "lines", "metadata"),
)
USUAL_EVAL_SHARE = 0.1


class DataSettings(Section):
    """Where the photos and captions are, and how to read and split them."""

    path: str | None = Field(default=None, min_length=1)
    """A folder, an annotation file, or a series of them (`day-{SPAN}`). Unset: synthetic scenes."""
    pseudo_labels: str | None = Field(default=None, min_length=1)
    """The output of `caption` or `backfill`, to train on as [a teacher's captions](student.md)."""
    format: str | None = None
    """The [data's format](data.md#formats), such as coco or sidecar. Unset: it is detected."""
    files: list[str] | None = None
    """The annotation files to read, as names or patterns under `path`. Unset: they are detected."""
    rows: str | None = None
    """The JSON key or the Excel sheet that holds the rows, if the file has several."""
    photo_column: str | None = None
    """The column or JSON key that names the photo. Unset: it is detected."""
    caption_column: str | None = None
    """The column, JSON key or path (`de.caption`) that holds the caption. Unset: it is detected."""
    split_column: str | None = None
    """The column or JSON key that names the split (train, eval or test). Unset: it is detected."""
    id_column: str | None = None
    """The column or JSON key with the photo's id. Unset: `image_id`, or else the file's stem."""
    photo_folder: str | None = Field(default=None, min_length=1)
    """The folder of the photos, if they are not under `path`."""
    encoding: str | None = None
    """The text encoding of the annotation files, if it is not UTF-8, UTF-16 or Windows-1252."""
    join_lines: bool = False
    """Read each photo's text file as one caption. By default, each line is a caption."""
    context: list[str] = Field(default_factory=list, max_length=MAX_CONTEXT_COLUMNS)
    """Columns, such as brand, whose values the pretrained model is given with each photo."""
    facts: list[str] = Field(default_factory=list, max_length=MAX_CONTEXT_COLUMNS)
    """Columns, such as colour, whose values a caption must state to count as right."""
    equal_values: list[list[str]] = Field(default_factory=list)
    """Lists of values that state the same fact, such as `[[Navy, Navy Blue], [Black, Schwarz]]`."""
    group_by: str | None = None
    """Keep photos in one split if they share this column's value (or, with `folder`, a folder)."""
    eval_share: float | None = Field(default=None, gt=0, lt=1)
    """The share held out for `eval` if the data has none. Unset: 0.1, up to 0.3 for small data."""
    test_share: float = Field(default=0.1, ge=0, lt=1)
    """The share of photos held out for `test` when the data gives no splits."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """The seed for the order of photos in the shards. It moves no photo to another split."""
    max_skipped: float = Field(default=0.1, ge=0, le=1)
    """The largest share of the photos, or of the captions, that a run may skip without stopping."""
    window: int | None = Field(default=None, ge=1)
    """If `path` is a numbered or dated series, read only this many of the newest. Unset: all."""
    marker: str | None = Field(default=None, min_length=1)
    """The name of a file, such as `_READY`, that a data folder must contain before it is read."""

    @field_validator("format")
    @classmethod
    def _known_format(cls, name: str | None) -> str | None:
        if name is not None and name not in FORMATS:
            raise ValueError(f"must be one of {', '.join(FORMATS)}")
        return name

    @field_validator("files", "context", "facts", mode="before")
    @classmethod
    def _one_or_more(cls, names: object) -> object:
        return [names] if isinstance(names, str) else names

    @field_validator("context", "facts")
    @classmethod
    def _each_once(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(names))

    @field_validator("equal_values")
    @classmethod
    def _in_one_list(cls, groups: list[list[str]]) -> list[list[str]]:
        counts = Counter(value for group in groups for value in set(map(str.casefold, group)))
        if repeated := [value for value, count in counts.items() if count > 1]:
            raise ValueError(f"{repeated[0]!r} is in two lists; join them into one")
        return groups

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode("utf-8" if name is None else name)
        except (LookupError, UnicodeError):
            raise ValueError("must be a text encoding, such as cp1251, gbk or shift_jis") from None
        return name

    @model_validator(mode="after")
    def _leaves_training_photos(self) -> "DataSettings":
        if (self.eval_share or USUAL_EVAL_SHARE) + self.test_share >= 1:
            raise ValueError("eval_share and test_share must add up to less than 1")
        return self


class VocabularySettings(Section):
    """How captions become tokens, and which tokens the model knows."""

    min_count: int = Field(default=5, ge=1)
    """A word must occur this many times in the training captions to enter the vocabulary."""
    max_size: int = Field(default=20_000, ge=1, le=1_000_000)
    """The largest number of words in the vocabulary. The most frequent words are kept."""
    keep_case: bool = False
    """Keep upper case and punctuation in the model's captions. Scoring always ignores both."""
