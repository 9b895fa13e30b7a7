"""Define the commands `check`, `score` and `download`. None of them imports TensorFlow."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from captions import progress
from captions.errors import InputError
from components.beam.storage import AnyFiles, files_for
from pipeline.home.folder import Home
from showtell.commands import options, showtell, terminal
from trainer.encoders import ENCODERS
from trainer.registry import MODELS, SCRATCH

LINES_SHOWN = 10  # the most items that `check` prints from each list
DATA_SETS = ["flickr8k", "coco"]
_PUBLISHED_MODELS = [name for name in MODELS if name != SCRATCH]
_PUBLISHED_ENCODERS = [name for name, spec in ENCODERS.items() if spec.pretrained]


@showtell.command()
@click.argument("path", type=click.Path(), required=False)
@options.number("--samples", 3, "Show this many photos with their captions.", least=0)
@options.settings
@options.home
def check(path: str | None, samples: int, settings: options.Settings, home: str) -> None:
    """Inspect a data set before you train on it.

    PATH is a folder or file of photos and captions. The command shows the splits, duplicates, what
    a run would skip, and how long training would take. Without PATH, it inspects the captions that
    reviewers saved with `showtell review` in a home that has no other data.
    """
    from captions.evidence import promise, verdicts
    from captions.photos import survey
    from captions.readers import columns, dataset
    from captions.text.vocabulary import unknown_warning
    from pipeline.home import splits
    from pipeline.resolve import UnsuitableModel, cost, resolve

    at = Home(home)
    config, refusal = settings.load(path, at), None
    if config.data.path is None:
        raise InputError("Name the data to check: showtell check PATH")
    try:
        resolved = resolve(config, at)
    except UnsuitableModel as error:
        config, refusal, first_run = error.given, f"A run would be refused. {error}", None
    else:
        config, size = resolved.config, resolved.size
        first_run = {
            "model": config.model.name,
            "decoder": config.decoder.name if "decoder" in config.family.sections else None,
            "minutes": sum(cost.minutes_here(config, cost.seconds_on_two_cores(config, size), at)),
            "bytes": cost.stored_bytes(config, size),
        }
    files, reviewed = AnyFiles(), verdicts.current(at.reviews)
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
        "first_run": first_run,
    }
    has_vocabulary = not refusal and config.family.has_fixed_words
    try:
        found.require_usable()
    except InputError as error:
        refusal = f"{refusal or ''} A run would refuse this data. {error}".lstrip()
    shown = summary | {"first_run": None} if refusal else summary
    terminal.answer(summary, *_check_lines(shown, has_vocabulary))
    for unstated in columns.unstated_facts(found.photos, config.data):
        progress.warn(unstated)
    size_and_rate = (summary["vocabulary"][key] for key in ("size", "eval_unknown_rate"))
    if warning := refusal or (has_vocabulary and unknown_warning(*size_and_rate)):
        progress.warn(warning)


def _check_lines(summary: dict[str, Any], has_vocabulary: bool) -> Iterator[str]:
    from captions.readers.suggestions import as_options

    yield f"Format: {summary['format']}\n"
    yield from terminal.table(
        ["split", "photos", "captions"],
        [[name, f"{n['images']:,}", f"{n['captions']:,}"] for name, n in summary["splits"].items()],
    )
    if summary["products"]:
        counts = ", ".join(f"{count:,} in {name}" for name, count in summary["groups"].items())
        yield (
            f"\n{summary['products']:,} products or scenes have several photos. Calibration counts "
            f"each of them once, which leaves {counts}."
        )
    for sample in summary["samples"]:
        yield "\n{id} ({split}): {file}".format(**sample)
        yield from map("  {} [{:,} tokens]".format, sample["captions"], sample["tokens"])
    repeated, length = summary["repeated_captions"], summary["caption_length"]
    commonest = f", most often {repeated['commonest'][:80]!r}" if repeated["commonest"] else ""
    yield "\nCaption length: {min} to {max} tokens, mean {mean:.1f}".format(**length)
    if has_vocabulary:
        yield (
            "Vocabulary: {size:,} words. It is missing {unknown_rate:.1%} of the words in the "
            "train captions, and {eval_unknown_rate:.1%} in eval.".format(**summary["vocabulary"])
        )
    yield f"Repeated captions: {repeated['share']:.1%}{commonest}"
    lists = {
        "Sets of identical photos and near-duplicates": [
            " = ".join(map("{} ({})".format, same["ids"], same["splits"]))
            for same in summary["duplicates"]
        ],
        "Unusually long captions": [
            "{item}: {tokens:,} tokens".format(**each) for each in summary["outsize_captions"]
        ],
        "Skipped": ["{item}: {reason}".format(**each) for each in summary["skipped"]],
    }
    for title, items in lists.items():
        yield f"{title}: {len(items):,}"
        yield from (f"  {item}" for item in items[:LINES_SHOWN])
        if len(items) > LINES_SHOWN:
            yield f"  and {len(items) - LINES_SHOWN:,} more; --json lists them all"
    if shares := [f"{name} {n:.0%}" for name, n in summary["columns_in_captions"].items() if n]:
        yield f"Columns whose values appear in the captions: {', '.join(shares)}"
    if names := summary["context_to_try"]:
        as_context = as_options({"data.context": names})
        yield f"\nTo give the model these columns as input: {as_context}"
        yield "Leave out any that new photos will not have, such as a colour to be recognised."
        yield f"To measure how often captions get them right: {as_options({'data.facts': names})}"
    yield f"\n{summary['outlook']}"
    if run := summary["first_run"]:
        decoder = f" ({run['decoder']})" if run["decoder"] else ""
        yield (
            f"A first run would train {run['model']}{decoder} in about {run['minutes']:,.0f} min "
            f"on this CPU. It would need {run['bytes'] / 1e9:.1f} GB of disk, plus a copy of the "
            "photos."
        )
    if suggested := summary["suggested_settings"]:
        yield f"\nIf the data was not read as you meant, try: {as_options(suggested)}"


@showtell.command()
@click.argument("results", type=click.Path(dir_okay=False))
@click.option(
    "--references",
    required=True,
    type=click.Path(),
    help="The reference captions, in any data format.",
)
@click.option("--split", type=options.SPLIT, help="Score against this split only.")
@click.option("--meteor", is_flag=True, help="Also compute METEOR (needs Java, showtell[meteor]).")
@options.settings
@options.home
def score(
    results: str,
    references: str,
    split: str | None,
    meteor: bool,
    settings: options.Settings,
    home: str,
) -> None:
    """Score a file of captions against reference captions.

    RESULTS is a JSON file in COCO's results format, written by showtell or any other system. The
    command prints BLEU, ROUGE-L and CIDEr.
    """
    from captions.results import score_results
    from pipeline.home import splits

    config = settings.load(references)
    at, files = Home(home), files_for(references)
    scores = score_results(results, config.data, files, split, meteor, splits.read(at), at.path)
    terminal.answer_with_scores(scores)


@showtell.command()
@click.argument("name", type=click.Choice([*DATA_SETS, *_PUBLISHED_MODELS, *_PUBLISHED_ENCODERS]))
@click.argument("folder", metavar="DIR", type=options.FOLDER)
def download(name: str, folder: Path) -> None:
    """Download a public data set or pretrained weights into DIR."""
    from pipeline.config import command

    if name in DATA_SETS:
        from captions.readers.download import download as download_data

        options.mark_resumable()
        download_data(name, folder)
        use = command.line("run", "--data", folder)
    elif name in MODELS:
        from trainer.model.family import family

        family(name).download(folder)
        settings = {"model.name": name, "model.weights": str(folder)}
        use = command.line("run", "--data", "PATH", settings=settings)
    else:
        from trainer.encoders import weights

        weights.download(name, folder)
        settings = {"encoder.name": name, "encoder.weights": str(folder)}
        use = command.line("run", "--data", "PATH", settings=settings)
    terminal.answer({"name": name, "folder": str(folder)}, f"Use it with: {use}")
