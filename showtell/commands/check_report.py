"""What `showtell check` prints."""

from typing import Any

from captions.readers.suggestions import as_options
from showtell.commands import terminal

LINES_SHOWN = 10


def show(summary: dict[str, Any]) -> None:
    words, length, copies = summary["vocabulary"], summary["caption_length"], summary["duplicates"]
    terminal.show(f"Format: {summary['format']}", "")
    terminal.show_table(
        ["split", "photos", "captions"],
        [[name, f"{n['images']:,}", f"{n['captions']:,}"] for name, n in summary["splits"].items()],
    )
    if summary["products"]:
        counts = ", ".join(f"{count:,} in {name}" for name, count in summary["groups"].items())
        terminal.show(
            "",
            f"{summary['products']:,} products or scenes have several photos. Each counts as one "
            f"photo in calibration, which leaves {counts}.",
        )
    for sample in summary["samples"]:
        terminal.show("", f"{sample['id']} ({sample['split']}): {sample['file']}")
        for caption, tokens in zip(sample["captions"], sample["tokens"], strict=True):
            terminal.show(f"  {caption} [{tokens:,} tokens]")
    repeated = summary["repeated_captions"]
    commonest = f", most often {repeated['commonest'][:80]!r}" if repeated["commonest"] else ""
    terminal.show(
        "",
        f"Vocabulary: {words['size']:,} words; unknown are {words['unknown_rate']:.1%} of the "
        f"training tokens and {words['eval_unknown_rate']:.1%} of eval's",
        f"Caption length: {length['min']} to {length['max']} tokens, mean {length['mean']:.1f}",
        f"Repeated captions: {repeated['share']:.1%}{commonest}",
    )
    lists = {
        "Sets of identical photos and near-duplicates": [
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
    if shares := [f"{name} {n:.0%}" for name, n in summary["columns_in_captions"].items() if n]:
        terminal.show(f"Columns whose values appear in the captions: {', '.join(shares)}")
    if names := summary["context_to_try"]:
        terminal.show(
            "",
            "Give the model those of them that you know when a new photo arrives: "
            + as_options({"data.context": names}),
            f"To measure how often it states them rightly: {as_options({'data.facts': names})}",
        )
    terminal.show("", summary["outlook"])
    if run := summary["first_run"]:
        decoder = f" ({run['decoder']})" if run["decoder"] else ""
        terminal.show(
            f"A first run would train {run['model']}{decoder}, in about {run['minutes']:,.0f} min "
            f"on two recent cores, and take {run['bytes'] / 1e9:.1f} GB beside its copy of the "
            "photos."
        )
    if settings := summary["suggested_settings"]:
        terminal.show("", f"Another reading, which may be the one you mean: {as_options(settings)}")
