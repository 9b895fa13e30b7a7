"""The side file in which `caption --output` keeps what it has finished, a batch to a line."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from captions import atomic, progress
from captions.errors import InputError
from showtell.inference import captioning
from showtell.inference.captioning import Row
from showtell.inference.decoding import Search
from trainer.export.captioner import Captioner


class Journal:
    def __init__(self, output: Path) -> None:
        """Finds out before the work whether its result can be written."""
        self._output = output.resolve()
        self.path = self._output.with_name(f"{self._output.name}.partial")
        try:
            if output.exists() and not output.is_file():
                raise InputError(f"{output} is not a plain file. Leave out --output to print.")
            self.path.parent.mkdir(parents=True, exist_ok=True)
            existed = self.path.exists()
            self.path.open("a").close()
            if not existed:
                self.path.unlink()
        except OSError as error:
            raise InputError(f"Cannot write {output}: {error.strerror}.") from None

    def caption(
        self, model: Captioner, photos: Sequence[str], search: Search, settings: Any
    ) -> list[Row]:
        """`settings` is whatever else the captions depend on."""
        header = json.dumps([model.card.model_id, model.card.search, vars(search), settings])
        stamps = {photo: _stamp(photo) for photo in photos}
        kept = self._read(header, stamps)
        with atomic.staged(self.path) as stage:  # without any line that a kill tore
            stage.write_text("".join(f"{line}\n" for line in [header, *map(json.dumps, kept)]))
        done = {row["file"]: row for batch in kept for _, row in batch}
        if done:
            progress.say(f"{len(done):,} of {len(photos):,} photos were finished before.")
        with self.path.open("a") as file:

            def keep(rows: list[Row]) -> None:
                print(
                    json.dumps([(stamps[row["file"]], row) for row in rows]), file=file, flush=True
                )

            left = [photo for photo in photos if photo not in done]
            new = iter(captioning.caption_sources(model, left, search, None, len(kept), keep))
        return [done.get(photo) or next(new) for photo in photos]

    def finish(self, text: str) -> None:
        with atomic.staged(self._output) as stage:
            stage.write_text(text, encoding="utf-8", errors="backslashreplace")
        self.path.unlink(missing_ok=True)

    def _read(self, header: str, stamps: dict[str, list[int]]) -> list[list[tuple[Any, Row]]]:
        """The batches whose photos are all still wanted, and unchanged."""
        kept = []
        with suppress(FileNotFoundError), self.path.open(errors="replace") as file:
            if file.readline().strip() != header:
                progress.say(f"{self.path} is of another model or other options, and is replaced.")
                return []
            for line in file:
                with suppress(ValueError):
                    batch = json.loads(line)
                    if all(stamps.get(row["file"]) == stamp for stamp, row in batch):
                        kept.append(batch)
        return kept


def _stamp(photo: str) -> list[int]:
    try:
        found = os.stat(photo)
    except OSError:
        return []
    return [found.st_size, found.st_mtime_ns, found.st_ctime_ns]
