"""`showtell check`, `score` and `download`. None of them imports TensorFlow."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from captions import progress
from captions.errors import InputError
from components.beam.storage import files_for
from pipeline.commands import options, terminal
from pipeline.home.folder import Home
from trainer.encoders import ENCODERS
from trainer.registry import PRETRAINED

LINES_SHOWN = 10
DATA_SETS = ["flickr8k", "coco"]
_PUBLISHED_ENCODERS = [name for name, spec in ENCODERS.items() if spec.pretrained]


@click.command()
@click.argument("path", type=click.Path())
@options.config
@options.splitting_home
@options.as_json
def check(
    path: str, source: str | None, assignments: Sequence[str], home: str, as_json: bool
) -> None:
    """Show what is in a data set, and what a run would skip."""
    from captions.photos import survey

    config = options.load_config(source, assignments, path)
    found = survey.check(config.data, config.vocabulary, files_for(path), Home(home).photo_ids())
    summary = found.summary()
    if as_json:
        terminal.show_json(summary)
    else:
        _describe(summary)
    try:
        found.require_usable()
    except InputError as error:
        progress.warn(f"A run would refuse this data. {error}")


def _describe(summary: dict[str, Any]) -> None:
    words, length, copies = summary["vocabulary"], summary["caption_length"], summary["duplicates"]
    terminal.show(f"Format: {summary['format']}", "")
    terminal.show_table(
        ["split", "photos", "captions"],
        [[name, f"{n['images']:,}", f"{n['captions']:,}"] for name, n in summary["splits"].items()],
    )
    terminal.show(
        "",
        f"Vocabulary: {words['size']:,} words; unknown are {words['unknown_rate']:.1%} of the "
        f"training tokens and {words['eval_unknown_rate']:.1%} of eval's",
        f"Caption length: {length['min']} to {length['max']} tokens, mean {length['mean']:.1f}",
    )
    lists = {
        "Sets of identical photos": [
            " = ".join(map("{} ({})".format, same["ids"], same["splits"])) for same in copies
        ],
        "Outsize captions": [
            f"{each['item']}: {each['tokens']:,} tokens" for each in summary["outsize_captions"]
        ],
        "Skipped": [f"{skip['item']}: {skip['reason']}" for skip in summary["skipped"]],
    }
    for title, lines in lists.items():
        terminal.show(f"{title}: {len(lines):,}", *(f"  {line}" for line in lines[:LINES_SHOWN]))
        if len(lines) > LINES_SHOWN:
            terminal.show(f"  and {len(lines) - LINES_SHOWN:,} more; --json lists them all")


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
    from captions.metrics.results import score_results

    config = options.load_config(source, assignments, references)
    scores = score_results(
        results, config.data, files_for(references), split, meteor, Home(home).photo_ids()
    )
    options.report_scores(scores, as_json)


@click.command()
@click.argument("name", type=click.Choice([*DATA_SETS, PRETRAINED, *_PUBLISHED_ENCODERS]))
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@options.as_json
def download(name: str, folder: Path, as_json: bool) -> None:
    """Fetch a public data set, or the weights of the pretrained model or of an encoder."""
    if name in DATA_SETS:
        from captions.download import download as download_data

        download_data(name, folder)
        use = f"--data {folder}"
    elif name == PRETRAINED:
        from trainer.pretrained import files

        files.download(folder)
        use = f"--config pretrained --set model.weights={folder}"
    else:
        from trainer.encoders import weights

        weights.download(name, folder)
        use = f"--set encoder.name={name} --set encoder.weights={folder}"
    if as_json:
        terminal.show_json({"name": name, "folder": str(folder)})
    else:
        terminal.show(f"Use it with: showtell run {use}")


COMMANDS = [check, score, download]
