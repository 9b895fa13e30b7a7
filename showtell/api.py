"""The functions that `import showtell` offers."""

import json
import shlex
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from captions.errors import InputError as InputError
from captions.errors import ShowtellError as ShowtellError
from captions.readers.suggestions import as_options
from captions.results import score_results
from components.beam.storage import files_for
from pipeline.config import loading
from pipeline.config.settings import Config
from pipeline.home import splits
from pipeline.home.folder import DEFAULT, Home
from showtell.inference import captioning, evaluation, frames, items
from showtell.inference.people import VerdictApplier, people_for
from showtell.inference.sources import Contexts, Given, as_items
from trainer.captioners.kinds import LazyCaptioner
from trainer.request import Options

Location = str | Path
Settings = Mapping[str, Any]


def run(
    data: Location | None = None,
    *,
    config: Location | None = None,
    settings: Settings | None = None,
    home: Location = DEFAULT,
    push: bool = True,
) -> dict[str, Any]:
    """Run the pipeline, and return the result that `showtell run --json` prints.

    `config` is a preset or a YAML file. `settings` maps keys such as `train.epochs` to values.
    """
    from pipeline.runners import local  # imported late, because only a run needs ML Metadata
    from showtell import report

    place = Home(home)
    loaded = loading.load(config, data, _plain(settings), place.verdicts_as_data)
    return local.run(loaded, place, report.write, push)


class Model:
    """A loaded model. `path` is its folder, and `card` is a dict of its training details."""

    def __init__(self, model: LazyCaptioner, home: Path, people: VerdictApplier) -> None:
        model.loaded()
        self._model, self._home, self._people = model, home, people
        self.path, self.card = model.folder, model.card.model_dump()

    def caption(
        self,
        photos: Given | Iterable[Given],
        *,
        context: Contexts = None,
        settings: Settings | None = None,
        **options: Any,
    ) -> Any:
        """Caption files, folders, tables, bytes, Pillow images, NumPy arrays or a DataFrame.

        Return a list with a dict for each photo or, for a DataFrame, a copy with added columns.
        `context` maps columns to values for every photo, or is a list with a mapping for each.
        The other keywords are the decoding options in docs/commands.md, such as `n_best=3`.
        """
        search, data = Options(**options), _config(None, ".", settings).data if settings else None
        if search.n_best and frames.is_frame(photos):
            raise InputError("A DataFrame gets one caption per photo. For n_best, give a list.")
        usual = items.photo_column_of(self._home)
        found = as_items(photos, self._model.card.context, context, data, usual)
        rows = list(captioning.Loop(self._model, self._people).caption(found, search))
        return frames.with_captions(photos, found, rows) if frames.is_frame(photos) else rows

    def evaluate(
        self,
        data: Location,
        *,
        split: str = "test",
        config: Location | None = None,
        settings: Settings | None = None,
    ) -> dict[str, Any]:
        """Caption one split of a data set and return its scores, as `showtell evaluate` does."""
        return evaluation.evaluate(self._model, _config(config, data, settings), split, self._home)


def load_model(model: Location | None = None, *, home: Location = DEFAULT) -> Model:
    """Load the model that `home` serves, or the one that `model` names.

    `model` is an exported model, a folder of versions (the newest is used), or `openai:NAME`.
    """
    return Model(captioning.find_model(model, home), Home(home).path, people_for(model, home))


def score(
    results: Location | Iterable[Mapping[str, Any]],
    references: Location,
    *,
    split: str | None = None,
    config: Location | None = None,
    settings: Settings | None = None,
    home: Location = DEFAULT,
) -> dict[str, Any]:
    """Score the captions in `results`, a file or a list of dicts, against reference captions."""
    data = _config(config, references, settings).data
    with tempfile.TemporaryDirectory() as folder:
        if not isinstance(results, str | Path):
            rows, results = [dict(row) for row in results], Path(folder, "results.json")
            results.write_text(json.dumps(rows, default=str), encoding="utf-8")
        ids = splits.read(Home(home))
        return score_results(
            str(results), data, files_for(data.path), split, ids=ids, home=Home(home).path
        )


def export_review(
    sheet: Location,
    photos: Location | Iterable[Location] = (),
    *,
    audit: bool = False,
    model: Location | None = None,
    settings: Settings | None = None,
    home: Location = DEFAULT,
) -> dict[str, Any]:
    """Write captions to a spreadsheet for a person to review, as `review --export` does."""
    from showtell.commands import options, review

    if frames.is_frame(photos):
        raise InputError("export_review takes files. Save the DataFrame with to_csv first.")
    paths = [str(photos)] if isinstance(photos, str | Path) else list(map(str, photos))
    if bool(paths) == audit or (audit and settings):
        raise InputError("export_review takes either photos (and settings), or audit=True.")
    assignments = tuple(shlex.split(as_options(_plain(settings)))[1::2])  # the values of --set
    given, named = options.Settings(None, assignments), str(model) if model else None
    return review.export_sheet(Path(sheet), paths, named, Home(home), given)


def import_review(
    sheet: Location,
    *,
    model: Location | None = None,
    encoding: str | None = None,
    home: Location = DEFAULT,
) -> dict[str, Any]:
    """Record the verdicts in a filled-in spreadsheet, as `review --import` does."""
    from showtell.commands import review

    named = str(model) if model else None
    return review.import_sheet(Path(sheet), Home.existing(home), named, encoding)


def _config(source: Location | None, data: Location | None, settings: Settings | None) -> Config:
    return loading.load(source, data, _plain(settings))


def _plain(settings: Settings | None) -> Settings:
    return {k: str(v) if isinstance(v, Path) else v for k, v in (settings or {}).items()}
