"""Define the commands `history`, `compare`, `status`, `rollback` and `prune`."""

from collections.abc import Iterator, Sequence
from typing import Any

import click

from captions import progress
from pipeline.home.folder import Home
from showtell.commands import options, showtell, terminal


@showtell.command()
@options.home
def history(home: str) -> None:
    """List every run with its data, settings, scores and outcome."""
    from showtell.history import entries

    runs = entries(Home.existing(home))
    terminal.answer(runs, *(line for run in runs for line in _history_lines(run)))


def _history_lines(run: dict[str, Any]) -> Iterator[str]:
    yield f"{run['run_id']}  {run['started']}  {run['outcome']} {run['pushed'] or ''}"
    splits = run.get("data", {}).get("splits", {})
    sizes = "".join(f", {sizes['images']:,} {name}" for name, sizes in splits.items())
    yield f"  data: {run['data_path'] or 'synthetic scenes'}{sizes}"
    for key, (old, new) in run["changed_settings"].items():
        yield f"  changed: {key} from {old} to {new}"
    for split, scores in run["scores"].items():
        if scores:
            yield f"  {split}: BLEU-4 {scores['bleu4']:.2f}, CIDEr {scores['cider']:.2f}"
    yield from (f"  - {reason}" for reason in run["reasons"])
    yield ""


@showtell.command()
@click.argument("run_ids", metavar="[RUN]...", nargs=-1)
@options.home
def compare(run_ids: Sequence[str], home: str) -> None:
    """Compare the scores of several runs on the eval split.

    Each RUN is an id from `showtell history`. By default, every trained model is compared. A gain
    is measured against the first run, and has a 95% paired bootstrap interval.
    """
    from showtell import compare as comparing

    rows = comparing.compare(Home.existing(home), run_ids)
    header = ["run", "settings that differ", "BLEU-4", "gain", "CIDEr", "gain"]
    header += ["training min", "run min"]
    terminal.answer(rows, *terminal.table(header, [list(_compared(row)) for row in rows]))


def _compared(row: dict[str, Any]) -> Iterator[str]:
    yield row["run_id"]
    yield ", ".join(f"{key}={value}" for key, value in row["settings"].items())
    for metric in ("bleu4", "cider"):
        yield f"{row['scores']['eval'][metric]:.1f}"
        gain = row["against_first"] and row["against_first"][metric]
        yield "{:+.1f} ({:+.1f} to {:+.1f})".format(gain["gain"], *gain["interval"]) if gain else ""
    yield f"{row['training_minutes']:.1f}"
    yield f"{row['minutes']:.1f}"


@showtell.command()
@click.option(
    "--max-age",
    metavar="AGE",
    help="Fail if the last finished run or the last push is older than AGE, such as 36h or 7d.",
)
@click.option(
    "--max-run-age",
    metavar="AGE",
    help="Fail if no run has finished within AGE. Unlike --max-age, this needs no new model.",
)
@options.home
def status(max_age: str | None, max_run_age: str | None, home: str) -> int:
    """Show which model is served, and check its health.

    The exit status is 1 if no model is served, or the model is damaged or older than --max-age. It
    is also 1 if reviews of its published captions have refuted its promise (its certified
    precision).
    """
    from showtell import history as past

    limits = past.parse_age("--max-age", max_age), past.parse_age("--max-run-age", max_run_age)
    found = past.status(Home.existing(home), *limits)
    terminal.answer(found, *_status_lines(found, home))
    return 0 if found["ok"] else 1


def _status_lines(found: dict[str, Any], home: str) -> Iterator[str]:
    from captions.evidence.promise import in_words
    from captions.evidence.spot_checks import clearly_false
    from pipeline.config import command

    for key in ("served", "last_push", "last_finished_run", "last_outcome"):
        yield f"{key.replace('_', ' ').capitalize()}: {found[key] or 'none'}"
    yield in_words(found["promise"]) if found["promise"] else "Promise: none"
    if checks := found["spot_checks"]:
        yield "Spot checks: {wrong:,} wrong of {checked:,}".format(**checks)
        if found["promise"] and checks["checked"] < checks["needed"]:
            yield (
                f"About {checks['needed']:,} spot checks would reveal it if only "
                f"{clearly_false(found['promise']['precision']):.0%} of published captions were "
                f"right. To do them, run `{command.line('review', 'PHOTOS', '--home', home)}`."
            )
    if found["waiting"]:
        yield found["waiting"]["sentence"]
    yield from found["problems"]


@showtell.command()
@click.argument("version", type=click.IntRange(min=1), required=False)
@options.home
def rollback(version: int | None, home: str) -> None:
    """Serve an earlier model again.

    VERSION is a folder number under serving/ in the home. By default, it is the previous model.
    """
    from pipeline.home import repair
    from pipeline.home.lock import locked
    from pipeline.home.promises import Promises

    place = Home.existing(home)
    with locked(place, "rollback"):
        repair.records(place)
        target = place.serving.rollback_target(version)
        repair.models(place, also=target)
        with terminal.redirect_output():
            from trainer.export.trial import try_out

            served = place.serving.roll_back(target, try_out)
        repair.back_up_served(place)
    for warning in Promises(place.path).export_warnings():
        progress.warn(warning)
    terminal.answer(
        {"served": str(served.path), "copy_of": target.number},
        f"Version {target.number} is served again, as {served.path}.",
    )


@showtell.command()
@click.option("--dry-run", is_flag=True, help="List what would be deleted, and delete nothing.")
@options.settings
@options.home
def prune(dry_run: bool, settings: options.Settings, home: str) -> None:
    """Delete old models, artifacts and reports to free disk space.

    The `retention` settings say what is kept. They default to the values that the last run used.
    """
    from pipeline.home import database
    from pipeline.home import prune as pruning
    from pipeline.home.lock import locked
    from pipeline.home.metadata import Metadata

    place = Home.existing(home)
    given = settings.load(home).retention
    with locked(place, "prune"):
        database.require_intact(place)
        last = [run.config["retention"] for run in Metadata(place).runs()[-1:]]
        retention = given.model_copy(update=dict(*last) | given.model_dump(exclude_unset=True))
        pruned = pruning.prune(place, retention, dry_run)
        if not dry_run:
            database.back_up(place)
    terminal.answer(
        {"dry_run": dry_run, "removed": list(map(str, pruned.paths)), "bytes": pruned.bytes},
        *(path.relative_to(place.path) for path in pruned.paths),
        f"{'Would free' if dry_run else 'Freed'} {pruned.bytes / 1e6:,.1f} MB.",
    )
