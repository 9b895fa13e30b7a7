"""The functions that `import showtell` offers."""

import json
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from captions.errors import InputError, ShowtellError
from captions.results import score_results
from components.beam.storage import files_for
from pipeline.config import loading
from pipeline.config.settings import Config
from pipeline.home import splits
from pipeline.home.folder import DEFAULT, Home
from showtell.inference import captioning, evaluation, items
from showtell.inference.people import People, people_for
from showtell.inference.sources import Contexts, Given, as_items
from trainer.captioners.kinds import LazyCaptioner
from trainer.request import Options

__all__ = ["InputError", "Model", "ShowtellError", "load_model", "run", "score"]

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
    """`showtell run`. `config` is a preset or a file, and `settings` maps dotted keys to values."""
    from pipeline.runners import local  # ML Metadata, which captioning and scoring do without
    from showtell import report

    place = Home(home)
    loaded = loading.load(config, data, _plain(settings), place.verdicts_as_data)
    return local.run(loaded, place, report.write, push)


class Model:
    """A model that `load_model` has loaded. `card` says what made it."""

    def __init__(self, model: LazyCaptioner, home: Path, people: People) -> None:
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
    ) -> list[dict[str, Any]]:
        """`showtell caption`, of files, folders, tables, bytes, Pillow images or NumPy arrays.

        `context` maps columns to values for every photo, or is a list with one for each. The other
        keywords are the decoding options of docs/using-a-model.md, such as `n_best=3`.
        """
        search, data = Options(**options), _config(None, ".", settings).data if settings else None
        usual = items.photo_column_of(self._home)
        found = as_items(photos, self._model.card.context, context, data, usual)
        return list(captioning.Loop(self._model, self._people).caption(found, search))

    def evaluate(
        self,
        data: Location,
        *,
        split: str = "test",
        config: Location | None = None,
        settings: Settings | None = None,
    ) -> dict[str, Any]:
        """`showtell evaluate`."""
        return evaluation.evaluate(self._model, _config(config, data, settings), split, self._home)


def load_model(model: Location | None = None, *, home: Location = DEFAULT) -> Model:
    """An exported model, the newest in a folder of versions, or else the one that `home` serves.

    `openai:NAME` is an endpoint, which gets the home's prompt.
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
    """`showtell score`, of a results file or of rows with `image_id` and `caption`."""
    data = _config(config, references, settings).data
    with tempfile.TemporaryDirectory() as folder:
        if not isinstance(results, str | Path):
            rows, results = [dict(row) for row in results], Path(folder, "results.json")
            results.write_text(json.dumps(rows, default=str), encoding="utf-8")
        ids = splits.read(Home(home))
        return score_results(
            str(results), data, files_for(data.path), split, ids=ids, home=Home(home).path
        )


def _config(source: Location | None, data: Location | None, settings: Settings | None) -> Config:
    return loading.load(source, data, _plain(settings))


def _plain(settings: Settings | None) -> Settings:
    return {k: str(v) if isinstance(v, Path) else v for k, v in (settings or {}).items()}
