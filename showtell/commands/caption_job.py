"""The work of `showtell caption`: from its photos and model to a table, sidecars or text."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from captions import progress
from captions.errors import InputError
from captions.readers.source import examples
from captions.settings import DataSettings
from captions.storage.files import LocalFiles, suffix
from showtell.commands import options, terminal
from showtell.commands.caption_formats import FORMATS, Destination, Rows, lines
from showtell.inference import captioning, items, tables
from showtell.inference.output_file import OutputFile
from showtell.inference.people import People, Subject, people_for
from trainer.captioners.store import Store
from trainer.request import Options, Row
from trainer.stored.card import read_card

_ENDINGS = {"csv": ".csv", "xlsx": ".xlsx", "jsonl": ".jsonl", "coco": ".json"}


class Choice(NamedTuple):
    """The arguments that choose the photos and the model."""

    paths: Sequence[str]
    model: str | None
    home: str
    pretrained: bool
    source: str | None
    assignments: Sequence[str]


class Result(NamedTuple):
    rows: Rows
    lines: list[str]  # for standard output
    lists_failures: bool  # whether the output itself names each photo that failed
    counts: Mapping[str, int] = {}  # of photos, by what the writer did with them


class Job:
    def __init__(self, choice: Choice, context: Sequence[str], search: Options) -> None:
        """Reads the photos' names and the tables. The model is loaded only when it is needed."""
        paths, model, home, pretrained, source, assignments = choice
        if pretrained and model:
            raise InputError(
                "Give --pretrained or --model, not both. Its folder is --set model.weights=DIR."
            )
        is_for_tables = any(map(items.is_table, paths)) and all(
            each.startswith("data.") for each in assignments
        )
        if (source or assignments) and not (pretrained or is_for_tables):
            raise InputError(
                "--config and --set are for --pretrained, or say how a table is read (data.*). "
                "An exported model has its own settings."
            )
        self._search = search
        self._inputs: list[Any] = [*paths, home, *filter(None, [source])]
        self._people = People(home, use_verdicts=False) if pretrained else people_for(model, home)
        columns, self._settings = list[str](), ""
        read = options.load_untuned if pretrained else options.load_config
        is_configured = pretrained or source or assignments
        config = read(source, assignments, paths[0]) if is_configured else None
        if config and pretrained:
            self._load = partial(captioning.load_pretrained, config.model, config.search)
            self._settings = config.model.model_dump_json() + config.search.model_dump_json()
            self._inputs += filter(None, [config.model.weights])
        else:
            self._inputs.append(folder := captioning.find_model(model, home))
            self._load, columns = partial(captioning.load, folder), read_card(folder).context
        self._data = config.data if config else DataSettings()
        given, usual = items.parse_context(context), items.photo_column_of(home)
        self._items = items.read_items(paths, columns, given, self._data, None, usual)

    def write_sidecars(self, to: Destination) -> Result:
        from showtell.inference.sidecars import texts, xmp

        kind = texts.Texts if to.asked == "sidecar" else xmp.Embedded if to.embed else xmp.Xmp
        writer = kind(
            self._items,
            to.overwrite,
            to.everything,
            lambda photo: self._people.has_judged(self._hash(photo)),
        )
        options.carries_on(kind is texts.Texts)
        rows = self._caption(writer.wanted, writer.store, writer.write)
        return Result(rows, [kind.WROTE.format(writer.counts["written"])], False, writer.counts)

    def write_table(self, to: Destination, confidence: bool) -> Result:
        """To the output file, or else as lines for standard output."""
        if to.output and to.into is not None:
            return self._fill(to, to.output, to.into)
        if not (name := to.format_name()):
            rows = self._caption(self._items)
            return Result(rows, lines(rows, confidence), False)
        # A table comes back with its own columns, unless COCO's results are asked for by name.
        has_table = any(item.table for item in self._items)
        keeps_rows = name == "xlsx" or (has_table and to.asked != "coco")

        def encoded(rows: Rows) -> bytes:
            if not keeps_rows:
                return FORMATS[name](rows).encode(errors="backslashreplace")
            return tables.encoded(_ENDINGS[name], list(map(tables.result_cells, rows)), self._items)

        if keeps_rows:
            self._require_one_caption()
            encoded([{}] * len(self._items))  # refuses now what the file cannot hold
        if to.output:
            return Result(
                self._save(to.output, self._items, encoded), [f"Wrote {to.output}."], True
            )
        rows = self._caption(self._items)
        text = encoded(rows).decode("utf-8-sig")
        text = text.replace("\r\n", "\n") if keeps_rows else text
        return Result(rows, [text.removesuffix("\n")], True)

    def _fill(self, to: Destination, output: Path, column: str) -> Result:
        from showtell.inference.into import Into

        self._require_one_caption()
        into, ending = Into(self._items, column, self._data), output.suffix.lower()
        if to.asked or not (
            self._items[0].row.delimiter and ending == suffix(self._items[0].table)
        ):
            ending = _ENDINGS[to.format_name() or ""]
        encoded = partial(into.encoded, ending)
        encoded([{"caption": "a", "decision": "publish"}] * len(into.wanted))  # refuses before work
        rows = self._save(output, into.wanted, encoded)
        self._warn_of_wrong_cells(into.filled)
        filled = sum(row.get("decision") == "publish" for row in rows)
        line = f"Wrote {output}. New captions in the column {into.column}: {filled:,}."
        return Result(rows, [line], False, {"filled before": len(self._items) - len(rows)})

    def _hash(self, photo: str) -> str:
        return captioning.file_hash(photo, LocalFiles(), self._people)

    def _warn_of_wrong_cells(self, filled: Sequence[tuple[items.Item, str]]) -> None:
        """A cell that is not empty is never changed, so the user must be told."""
        wrong = [
            f"{item.id} ({text})"
            for item, text in (filled if self._people.has_home else ())
            if self._people.called_wrong(Subject(self._hash(item.photo), item.context), text)
        ]
        if wrong:
            progress.warn(
                f"{len(wrong):,} filled cells hold a caption that a reviewer marked wrong or "
                f"corrected: {examples(wrong, 10)}. Empty those cells, and run this again."
            )

    def _save(
        self, output: Path, wanted: Sequence[items.Item], encoded: Callable[[Rows], bytes]
    ) -> Rows:
        file = OutputFile(output, [*self._inputs, *tables.files_of(self._items)])
        options.carries_on()
        rows = self._caption(wanted, partial(Store, file.partial))
        file.finish(encoded(rows))
        return rows

    def _caption(
        self,
        wanted: Sequence[items.Item],
        open_store: Callable[[str], Store | None] = lambda model_id: None,
        keep: Callable[[Row], None] | None = None,
    ) -> Rows:
        if not wanted:
            return []
        with terminal.noise_to():
            model = self._load()
            model.require_support(self._search)
            store = open_store(model.card.model_id + self._settings)
            return items.caption_items(model, wanted, self._search, self._people, store, keep)

    def _require_one_caption(self) -> None:
        if self._search.n_best:
            raise InputError(
                "A table has one caption for each row. For --n-best, give --format coco."
            )
