"""The `data` and `vocabulary` sections of the config."""

from collections import Counter

from pydantic import Field, field_validator, model_validator

from captions.limits import MAX_CONTEXT_COLUMNS
from captions.section import Section

# Of the formats in a folder, the first that finds its photos is read.
FORMATS = (
    *("karpathy", "coco", "flickr", "jsonl", "json", "table", "sidecar"),
    *("xlsx", "webdataset", "parquet", "tfrecord", "lines", "metadata"),
)
USUAL_EVAL_SHARE = 0.1


class DataSettings(Section):
    """Where the photos and captions are, and how to read and split them."""

    path: str | None = Field(default=None, min_length=1)
    """A folder, an annotation file, or drops such as `day-{SPAN}`; unset, synthetic scenes."""
    pseudo_labels: str | None = Field(default=None, min_length=1)
    """[A teacher's captions](student.md) to train on: the output of `caption` or `backfill`."""
    format: str | None = None
    """One of [the formats](data.md#formats), such as coco or sidecar; unset, it is recognised."""
    files: list[str] | None = None
    """The annotation files to read, as names or patterns below `path`; unset, all of the format."""
    rows: str | None = None
    """The JSON key or the sheet that holds the rows, if several could."""
    photo_column: str | None = None
    """The column or key that names the photo, if it has none of the usual names."""
    caption_column: str | None = None
    """The column, key or path (`de.caption`) that holds the caption, if it has no usual name."""
    split_column: str | None = None
    """The column or key that names the split, if it has none of the usual names."""
    id_column: str | None = None
    """The column or key that holds the photo's id; unset, `image_id` or the file's stem."""
    photo_folder: str | None = Field(default=None, min_length=1)
    """The folder of the photos, if they are not under `path`."""
    encoding: str | None = None
    """The annotations' text encoding, if it is not UTF-8, UTF-16 or Windows-1252."""
    join_lines: bool = False
    """A photo's text file is one caption, and not one for each line."""
    context: list[str] = Field(default_factory=list, max_length=MAX_CONTEXT_COLUMNS)
    """Columns that the pretrained model is given with each photo, in training and captioning."""
    facts: list[str] = Field(default_factory=list, max_length=MAX_CONTEXT_COLUMNS)
    """Columns that a caption must get right."""
    equal_values: list[list[str]] = Field(default_factory=list)
    """Lists of values that state the same fact, such as `[[Navy, Navy Blue], [Black, Schwarz]]`."""
    group_by: str | None = None
    """A column, or `folder`: photos with one value stay in one split, where none is given."""
    eval_share: float | None = Field(default=None, gt=0, lt=1)
    """The share held out for `eval` if the data gives none. Unset, 0.1, or up to 0.3 if small."""
    test_share: float = Field(default=0.1, ge=0, lt=1)
    """The share of photos held out for `test` when the data gives no splits."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Seeds the order of photos in the shards. It does not move a photo to another split."""
    max_skipped: float = Field(default=0.1, ge=0, le=1)
    """The run stops if a larger share of the photos, or of the captions, is skipped."""
    window: int | None = Field(default=None, ge=1)
    """Use only the newest N drops; unset, all of them."""
    marker: str | None = Field(default=None, min_length=1)
    """A file, such as `_READY`, that must be in a drop before it is read."""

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
    """A word seen fewer times in the training captions is unknown."""
    max_size: int = Field(default=20_000, ge=1, le=1_000_000)
    """At most this many of the commonest words are kept."""
    keep_case: bool = False
    """Keep case and punctuation from training to serving. Scoring ignores both either way."""
