"""Carry out `showtell caption`: caption the photos, and print or save the results."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from captions import progress
from captions.errors import InputError
from captions.readers.source import examples
from captions.settings import DataSettings
from captions.storage import atomic
from captions.storage.files import suffix
from pipeline.home.folder import DEFAULT
from showtell.commands import options, terminal
from showtell.commands.caption_formats import FORMATS, SIDECARS, Arguments, Rows, lines
from showtell.inference import captioning, items, tables
from showtell.inference.output_file import OutputFile
from showtell.inference.people import Subject, VerdictApplier, people_for
from trainer.captioners import store
from trainer.captioners.kinds import LazyCaptioner, is_endpoint, open_captioner
from trainer.request import Options, Row


class CaptionResult(NamedTuple):
    rows: Rows
    lines: list[str]  # for standard output
    lists_failures: bool  # whether the output itself names each photo that failed
    counts: Mapping[str, int] = {}  # how many photos had each outcome, such as "written"


class CaptionJob:
    def __init__(self, given: Arguments, search: Options) -> None:
        """List the photos and read the tables. The model is loaded later, when it is needed."""
        is_read = any(map(items.is_table, given.paths)) or is_endpoint(given.model)
        is_read = is_read and not given.settings.beyond(given.model, "data.")
        has_settings = given.settings.words()
        if has_settings and not (given.pretrained or is_read):
            raise InputError(
                "With a trained model, --config and --set can only change how a table is read "
                "(data.*). An endpoint also takes model.prompt. Other settings need --pretrained."
            )
        context, usual = items.parse_context(given.context), items.photo_column_of(given.home)
        self._given, self._search, self._data = given, search, DataSettings()
        self._inputs: list[str | Path | None] = [*given.paths, given.home, given.settings.source]
        columns: list[str] = []
        self._open: Callable[[], LazyCaptioner]
        if given.pretrained:  # open this model last, because it may have weights to download
            config = given.settings.load_untuned(given.paths[0])
            name = f"untuned:{config.model.name}"
            self._open = partial(open_captioner, name, config.model, config.search)
            self._data, self._people = config.data, VerdictApplier(given.home, use_verdicts=False)
            self._inputs.append(config.model.weights)
        else:
            asked = given.settings.load(given.paths[0]) if has_settings else None
            self._data = asked.data if asked else self._data
            model = captioning.find_model(given.model, given.home, asked, context)
            self._open, columns = lambda: model, model.card.context
            self._people = people_for(given.model, given.home)
            self._inputs.append(model.folder)
        self._items = items.read_items(given.paths, columns, context, self._data, None, usual)

    def run(self) -> CaptionResult:
        given = self._given
        if given.asked in SIDECARS:
            return self._write_sidecars()
        if given.output and given.into is not None:
            return self._fill(given.output, given.into)
        if name := given.format_name():
            return self._write_table(name)
        options.mark_resumable(is_endpoint(given.model))
        rows = self._caption(self._items)
        confidence = sys.stdout.isatty() if given.confidence is None else given.confidence
        home = None if given.home == DEFAULT else given.home
        return CaptionResult(rows, lines(rows, confidence, home), False)

    def _write_sidecars(self) -> CaptionResult:
        from showtell.inference.sidecars import texts, xmp

        given = self._given
        xmp_writer = xmp.InsidePhoto if given.embed else xmp.Xmp
        kind = texts.Texts if given.asked == "sidecar" else xmp_writer
        writer = kind(
            self._items,
            given.overwrite,
            given.everything,
            lambda photo: self._people.has_judged(self._hash(photo)),
        )
        options.mark_resumable(kind is texts.Texts or bool(self._people.store_folder))
        with atomic.syncing_once():
            rows = self._caption(writer.wanted, writer.store_path(), writer.write)
        return CaptionResult(
            rows, [kind.WROTE.format(writer.counts["written"])], False, writer.counts
        )

    def _write_table(self, name: str) -> CaptionResult:
        (ending, of_rows), output = FORMATS[name], self._given.output
        # Keep the input table's columns, unless the user asked for --format coco.
        if any(item.table for item in self._items) and self._given.asked != "coco":
            of_rows = None

        def encoded(rows: Rows) -> bytes:
            if of_rows:
                return of_rows(rows).encode(errors="backslashreplace")
            return tables.encoded(ending, list(map(tables.result_cells, rows)), self._items)

        if not of_rows:
            self._require_one_caption()
            encoded([{}] * len(self._items))  # fail before captioning if the format cannot hold it
        if output:
            return CaptionResult(
                self._save(output, self._items, encoded), [f"Wrote {output}."], True
            )
        rows = self._caption(self._items)
        text = encoded(rows).decode("utf-8-sig")
        text = text if of_rows else text.replace("\r\n", "\n")
        return CaptionResult(rows, [text.removesuffix("\n")], True)

    def _fill(self, output: Path, column: str) -> CaptionResult:
        from showtell.inference.into import Into

        self._require_one_caption()
        into = Into(self._items, column, self._data)
        ending, first = output.suffix.lower(), self._items[0]
        if self._given.asked or not (first.row.delimiter and ending == suffix(first.table)):
            ending = FORMATS[self._given.format_name() or ""].ending
        encoded = partial(into.encoded, ending)
        encoded([{"caption": "a", "decision": "publish"}] * len(into.wanted))  # fail early
        rows = self._save(output, into.wanted, encoded)
        self._warn_of_wrong_cells(into.filled)
        filled = sum(row.get("decision") == "publish" for row in rows)
        line = f"Wrote {output}. New captions in the column {into.column}: {filled:,}."
        return CaptionResult(rows, [line], False, {"filled before": len(self._items) - len(rows)})

    def _hash(self, photo: str) -> str:
        return captioning.file_hash(photo, self._people)

    def _warn_of_wrong_cells(self, filled: Sequence[tuple[items.Item, str]]) -> None:
        """Warn about captions already in the table that a reviewer has marked wrong."""
        wrong = [
            f"{item.id} ({text})"
            for item, text in (filled if self._people.has_home else ())
            if self._people.is_marked_wrong(Subject(self._hash(item.photo), item.context), text)
        ]
        if wrong:
            progress.warn(
                f"{len(wrong):,} filled cells hold a caption that a reviewer marked wrong or "
                f"corrected: {examples(wrong, 10)}. --into fills only empty cells, so empty those "
                "in your table, and run this again."
            )

    def _save(
        self, output: Path, wanted: Sequence[items.Item], encoded: Callable[[Rows], bytes]
    ) -> Rows:
        file = OutputFile(output, [*filter(None, self._inputs), *tables.files_of(self._items)])
        options.mark_resumable()
        rows = self._caption(wanted, file.partial)
        file.finish(encoded(rows))
        return rows

    def _caption(
        self,
        wanted: Sequence[items.Item],
        spare: Path | None = None,
        write: Callable[[Row], None] = lambda row: None,
    ) -> Rows:
        """Caption the photos in `wanted`, passing each result to `write` when it is ready.

        The results are cached in the home or, if there is no home, in the file `spare`.
        """
        rows = []
        if wanted:
            with terminal.redirect_output():
                model = self._open()
                remembered = store.of_model(model, self._people.store_folder, spare)
                loop = captioning.Loop(model, self._people, remembered).share_cores()
                for row in loop.caption(wanted, self._search):
                    write(row)
                    rows.append(row)
        return rows

    def _require_one_caption(self) -> None:
        if self._search.n_best:
            raise InputError(
                "A table has one caption for each row. To use --n-best, give --format coco."
            )
