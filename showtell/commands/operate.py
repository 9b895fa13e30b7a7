"""`showtell history`, `compare`, `status`, `rollback` and `prune`."""

from collections.abc import Sequence
from typing import Any

import click

from captions import progress
from pipeline.home.folder import Home
from showtell.commands import options, terminal


@click.command()
@options.home
@options.as_json
def history(home: str, as_json: bool) -> None:
    """List each run's data, changed settings, scores and outcome."""
    from showtell.history import entries

    runs = entries(Home.existing(home))
    if as_json:
        terminal.show_json(runs)
        return
    for run in runs:
        terminal.show(f"{run['run_id']}  {run['started']}  {run['outcome']} {run['pushed'] or ''}")
        splits = run.get("data", {}).get("splits", {})
        sizes = "".join(f", {sizes['images']:,} {name}" for name, sizes in splits.items())
        terminal.show(f"  data: {run['data_path'] or 'synthetic scenes'}{sizes}")
        for key, (old, new) in run["changed_settings"].items():
            terminal.show(f"  changed: {key} from {old} to {new}")
        for split, scores in run["scores"].items():
            if scores:
                terminal.show(
                    f"  {split}: BLEU-4 {scores['bleu4']:.2f}, CIDEr {scores['cider']:.2f}"
                )
        terminal.show(*(f"  - {reason}" for reason in run["reasons"]), "")


def _gain(paired: dict[str, Any] | None, metric: str) -> str:
    if paired is None:
        return ""
    low, high = paired[metric]["interval"]
    return f"{paired[metric]['gain']:+.1f} ({low:+.1f} to {high:+.1f})"


@click.command()
@click.argument("run_ids", metavar="[RUN]...", nargs=-1)
@options.home
@options.as_json
def compare(run_ids: Sequence[str], home: str, as_json: bool) -> None:
    """Put runs side by side on `eval`, each against the first, with 95% paired intervals."""
    from showtell import compare as comparing

    rows = comparing.compare(Home.existing(home), run_ids)
    if as_json:
        terminal.show_json(rows)
        return
    header = ["run", "settings that differ", "BLEU-4", "gain", "CIDEr", "gain", "training min"]
    terminal.show_table(
        [*header, "run min"],
        [
            [
                row["run_id"],
                ", ".join(f"{key}={value}" for key, value in row["settings"].items()),
                f"{row['scores']['eval']['bleu4']:.1f}",
                _gain(row["against_first"], "bleu4"),
                f"{row['scores']['eval']['cider']:.1f}",
                _gain(row["against_first"], "cider"),
                f"{row['training_minutes']:.1f}",
                f"{row['minutes']:.1f}",
            ]
            for row in rows
        ],
    )


@click.command()
@click.option("--max-age", metavar="AGE", help="Fail if the last run or push is older: 36h, 7d.")
@options.home
@options.as_json
def status(max_age: str | None, home: str, as_json: bool) -> int:
    """Say what is served, and fail if nothing is, or it is damaged, stale or breaks its promise."""
    from captions.evidence.promise import in_words
    from captions.evidence.spot_checks import clearly_false
    from showtell import history as past

    limit = None if max_age is None else past.parse_age(max_age)
    found = past.status(Home.existing(home), limit)
    if as_json:
        terminal.show_json(found)
    else:
        for key in ("served", "last_push", "last_finished_run", "last_outcome"):
            terminal.show(f"{key.replace('_', ' ').capitalize()}: {found[key] or 'none'}")
        terminal.show(in_words(found["promise"]) if found["promise"] else "Promise: none")
        if checks := found["spot_checks"]:
            terminal.show("Spot checks: {wrong:,} wrong of {checked:,}".format(**checks))
            if found["promise"] and checks["checked"] < checks["needed"]:
                terminal.show(
                    f"About {checks['needed']:,} spot checks are needed to catch a true precision "
                    f"of {clearly_false(found['promise']['precision']):.2f}. `showtell review "
                    "PHOTOS` asks for them."
                )
        if found["waiting"]:
            terminal.show(found["waiting"]["sentence"])
        terminal.show(*found["problems"])
    return 0 if found["ok"] else 1


@click.command()
@click.argument("version", type=click.IntRange(min=1), required=False)
@options.home
@options.as_json
def rollback(version: int | None, home: str, as_json: bool) -> None:
    """Serve an earlier model again: VERSION, or the one before the current."""
    from pipeline.home import repair
    from pipeline.home.lock import locked
    from pipeline.home.promises import Promises

    place = Home.existing(home)
    with locked(place, "rollback"):
        repair.records(place)
        target = place.serving.rollback_target(version)
        repair.models(place, also=target)
        with terminal.noise_to():
            from trainer.export.trial import try_out

            served = place.serving.roll_back(target, try_out)
        repair.back_up_served(place)
    for warning in Promises(place.path).export_warnings():
        progress.warn(warning)
    if as_json:
        terminal.show_json({"served": str(served.path), "copy_of": target.number})
    else:
        terminal.show(f"Version {target.number} is served again, as {served.path}.")


@click.command()
@click.option("--dry-run", is_flag=True, help="List what would go, and delete nothing.")
@options.config
@options.home
@options.as_json
def prune(
    dry_run: bool, source: str | None, assignments: Sequence[str], home: str, as_json: bool
) -> None:
    """Delete what the `retention` settings do not keep. By default, the last run's apply."""
    from pipeline.home import database
    from pipeline.home import prune as pruning
    from pipeline.home.lock import locked
    from pipeline.home.metadata import Metadata

    place = Home.existing(home)
    given = options.load_config(source, assignments, home).retention
    with locked(place, "prune"):
        database.require_intact(place)
        last = [run.config["retention"] for run in Metadata(place).runs()[-1:]]
        retention = given.model_copy(update=dict(*last) | given.model_dump(exclude_unset=True))
        pruned = pruning.prune(place, retention, dry_run)
        if not dry_run:
            database.back_up(place)
    if as_json:
        paths = [str(path) for path in pruned.paths]
        terminal.show_json({"dry_run": dry_run, "removed": paths, "bytes": pruned.bytes})
    else:
        terminal.show(*(path.relative_to(place.path) for path in pruned.paths))
        terminal.show(f"{'Would free' if dry_run else 'Freed'} {pruned.bytes / 1e6:,.1f} MB.")


COMMANDS = [history, compare, status, rollback, prune]
