"""`showtell check`, `score` and `download`. None of them imports TensorFlow."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from captions import progress
from captions.errors import InputError
from components.beam.storage import files_for
from pipeline.home.folder import Home
from showtell.commands import options, terminal
from trainer.encoders import ENCODERS
from trainer.registry import MODELS, SCRATCH

DATA_SETS = ["flickr8k", "coco"]
_PUBLISHED_MODELS = [name for name in MODELS if name != SCRATCH]
_PUBLISHED_ENCODERS = [name for name, spec in ENCODERS.items() if spec.pretrained]


@click.command()
@click.argument("path", type=click.Path(), required=False)
@click.option(
    "--samples",
    type=click.IntRange(0),
    default=3,
    show_default=True,
    help="Show this many photos with their captions.",
)
@options.config
@options.splitting_home
@options.as_json
def check(
    path: str | None,
    samples: int,
    source: str | None,
    assignments: Sequence[str],
    home: str,
    as_json: bool,
) -> None:
    """Show what is in a data set, and what a run would skip.

    With no PATH, that is the verdicts of a home that began with no captions.
    """
    from captions.evidence import promise, verdicts
    from captions.photos import survey
    from captions.readers import columns, dataset
    from captions.text.vocabulary import unknown_warning
    from pipeline.home import splits
    from pipeline.resolve import UnsuitableModel, resolve
    from showtell.commands import check_report
    from trainer.model.family import DataSize

    at = Home(home)
    config, refusal = options.load_config(source, assignments, path, at), None
    if config.data.path is None:
        raise InputError("Name the data to check: showtell check PATH.")
    try:
        config = resolve(config, at).config
    except UnsuitableModel as error:
        config, refusal = error.given, f"A run would be refused. {error}"
    files, reviewed = files_for(config.data.path), verdicts.standing(at.reviews)
    found = survey.check(config.data, config.vocabulary, files, splits.read(at), reviewed, at.path)
    summary: dict[str, Any] = found.summary() | {
        "samples": found.samples(samples),
        "repeated_captions": found.repeated_captions(),
        "columns_in_captions": columns.in_captions(found.photos),
        "context_to_try": [] if config.data.context else columns.worth_trying(found.photos),
        "groups": found.groups(),
        "products": len(found.products()),
        "outlook": promise.outlook(found.groups()["eval"], config.confidence.precision),
        "notes": list(found.notes),
        "suggested_settings": dataset.suggest(found.options, config.data, files),
        "first_run": None,
    }
    if not refusal:
        summary["first_run"] = {
            "model": config.model.name,
            "decoder": config.decoder.name if "decoder" in config.family.sections else None,
            **config.first_run(DataSize.of(summary["splits"]))._asdict(),
        }
    if as_json:
        terminal.show_json(summary)
    else:
        check_report.show(summary)
    words = summary["vocabulary"]
    if refusal:
        progress.warn(refusal)
    elif config.family.has_fixed_words and (
        warning := unknown_warning(words["size"], words["eval_unknown_rate"])
    ):
        progress.warn(warning)
    try:
        found.require_usable()
    except InputError as error:
        progress.warn(f"A run would refuse this data. {error}")


@click.command()
@click.argument("results", type=click.Path(dir_okay=False))
@click.option("--references", required=True, type=click.Path(), help="Data in any format.")
@click.option("--split", type=click.Choice(["train", "eval", "test"]), help="Use only this split.")
@click.option("--meteor", is_flag=True, help="Add METEOR; needs Java and showtell[meteor].")
@options.config
@options.splitting_home
@options.as_json
def score(
    results: str,
    references: str,
    split: str | None,
    meteor: bool,
    source: str | None,
    assignments: Sequence[str],
    home: str,
    as_json: bool,
) -> None:
    """Score any system's captions, given in COCO's results layout."""
    from captions.results import score_results
    from pipeline.home import splits

    config = options.load_config(source, assignments, references)
    at, files = Home(home), files_for(references)
    scores = score_results(results, config.data, files, split, meteor, splits.read(at), at.path)
    options.report_scores(scores, as_json)


@click.command()
@click.argument("name", type=click.Choice([*DATA_SETS, *_PUBLISHED_MODELS, *_PUBLISHED_ENCODERS]))
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@options.as_json
def download(name: str, folder: Path, as_json: bool) -> None:
    """Fetch a public data set, or the weights of the pretrained model or of an encoder."""
    if name in DATA_SETS:
        from captions.readers.download import download as download_data

        options.carries_on()
        download_data(name, folder)
        use = f"--data {folder}"
    elif name in MODELS:
        from trainer.model.family import family

        family(name).download(folder)
        use = f"--set model.name={name} --set model.weights={folder}"
    else:
        from trainer.encoders import weights

        weights.download(name, folder)
        use = f"--set encoder.name={name} --set encoder.weights={folder}"
    if as_json:
        terminal.show_json({"name": name, "folder": str(folder)})
    else:
        terminal.show(f"Use it with: showtell run {use}")


COMMANDS = [check, score, download]
