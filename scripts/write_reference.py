"""Generates the manual's reference pages from the docstrings and help texts in the code.

`make docs` runs this script, and tests/test_reference.py fails when a page is out of date.
"""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

import showtell.cli  # importing it registers every command
from captions.section import Section
from components.gate.checks import CHECKS
from components.settings import GateSettings
from pipeline.config.loading import UNSET, sections_in
from pipeline.config.reference import default_text, one_line, top_level, varying_default
from showtell.inference.people import JUDGED_WRONG
from trainer import request
from trainer.confidence.reasons import EXPLANATIONS

DOCS = Path(__file__).resolve().parents[1] / "docs"

_SETTINGS = """\
Give settings in a YAML file (`--config FILE`) or one at a time (`--set train.epochs=4`).
`showtell init` writes a file to start from. `--set` overrides the file, and `--data` overrides
both. Paths in a file are relative to that file. An unknown key is an error.

These are the defaults for real data. A run with no data starts from the `synthetic` preset.
Where the default is `unset`, the run chooses a value that suits the model and the data.
`showtell config` shows the value that a run would use, and
[where it comes from](scripting.md#where-a-setting-comes-from)."""

_COMMANDS = """\
`showtell COMMAND --help` prints the same text as this page. Every command also takes `--json`;
[Scripting](scripting.md) lists the JSON keys and the exit codes."""

_DECODING = """\
These options of `showtell caption` change how the model searches for a caption. In Python and in
the server's query string, use the name in the second column."""

_GATE = """\
[The gate](gate.md) decides whether a newly trained model is pushed. It uses the `eval` split, and
skips any check that does not apply. A model that fails one of these checks is not pushed:"""

_REASONS = """\
Each caption has a `decision`: `publish` or `review`. A caption for review also has one of these
values as its `reason`. [The promise](confidence.md) explains when a caption is published.
An ONNX graph gives the reason's number, or 0 for a caption to publish."""


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object]) -> str:
        return "| " + " | ".join(one_line(str(cell)).replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def _settings() -> Iterator[str]:
    yield _SETTINGS
    for name, section, about in top_level():
        yield from [f"## {name}", about]
        if section:
            yield from _section(section, name)


def _section(section: type[Section], name: str) -> Iterator[str]:
    """Yield the table of a section's settings, and then the sections that are nested in it."""
    rows = []
    keys_by_class: dict[type[Section], list[str]] = {}
    for key, field in section.model_fields.items():
        classes = list(sections_in(field.annotation))
        default = "see below" if field.annotation in classes else f"`{default_text(field)}`"
        if choices := varying_default(name, key, field):
            default = f"`{UNSET}`: {choices}"
        rows.append([f"`{key}`", default, field.description or ""])
        for nested in classes:
            keys_by_class.setdefault(nested, []).append(f"`{key}`")
    yield _table(["setting", "default", "meaning"], rows)
    for nested, keys in keys_by_class.items():
        selector = nested.model_fields.get("kind")
        kind = selector.annotation.__args__[0] if selector and selector.annotation else ""
        yield f"### {', '.join(keys)}" + (f" of kind `{kind}`" if kind else "")
        yield one_line(nested.__doc__)
        yield from _section(nested, kind)


def _contexts(command: click.Command, parent: click.Context | None) -> Iterator[click.Context]:
    """Yield a click context for each visible command at or below `command`, in order of name."""
    context = click.Context(command, parent, command.name, **command.context_settings)
    if isinstance(command, click.Group):
        for _, subcommand in sorted(command.commands.items()):
            yield from _contexts(subcommand, context)
    elif not command.hidden:
        yield context


def _commands() -> Iterator[str]:
    contexts = list(_contexts(showtell.cli.showtell, None))
    summaries = []
    for context in contexts:
        link = f"[`{context.command_path}`](#{context.command_path.replace(' ', '-')})"
        summaries.append([link, _description(context.command).split("\n\n")[0]])
    yield from [_COMMANDS, _table(["command", "what it does"], summaries)]
    for context in contexts:
        yield from _command(context)
    yield from ["## Decoding options", _DECODING]
    header = ["option", "in Python and the server", "range", "default", "effect"]
    yield _table(header, (_decoding_row(*each) for each in request.OPTIONS.items()))


def _description(command: click.Command) -> str:
    return inspect.cleandoc(command.help or "").replace("\b\n", "")


def _command(context: click.Context) -> Iterator[str]:
    command = context.command
    yield f"## {context.command_path}"
    yield f"```\n{context.command_path} {' '.join(command.collect_usage_pieces(context))}\n```"
    yield _description(command)
    options = [each for each in command.params if isinstance(each, click.Option)]
    shown = (each for each in options if each.name not in ("json", *request.OPTIONS))
    records = filter(None, (each.get_help_record(context) for each in shown))
    if rows := [(f"`{flags}`", text.replace("<", "&lt;")) for flags, text in records]:
        yield _table(["option", "meaning"], rows)
    if any(each.name in request.OPTIONS for each in options):
        yield "This command also takes the [decoding options](#decoding-options)."


def _decoding_row(name: str, option: request.Option) -> list[object]:
    default = "as exported" if option.default is None else option.default or "off"
    default = 0 if name == "seed" else default
    return [f"`{request.flag(name)}`", f"`{name}`", option.bounds, default, option.help]


def _checks() -> Iterator[str]:
    rejecting: list[list[str]] = []
    warning: list[list[str]] = []
    for check in CHECKS:
        rows = rejecting if check.rejects(GateSettings()) else warning
        rows.append([f"`{check.id}`", check.evaluate.__doc__ or ""])
    yield from ["## Gate checks", _GATE, _table(["id", "requirement"], rejecting)]
    yield from ["## Gate warnings", "By default, a model that fails these checks is still pushed:"]
    yield _table(["id", "expectation"], warning)
    # Verdicts give this reason, so it is not among those that a model can give.
    reasons = {JUDGED_WRONG: "A reviewer marked this caption as wrong for this photo."}
    reasons |= EXPLANATIONS
    yield from ["## Why a caption is not published", _REASONS]
    numbers = {reason: number for number, reason in enumerate(EXPLANATIONS)}
    rows = [[f"`{each}`", reasons[each], str(numbers.get(each, "-"))] for each in sorted(reasons)]
    yield _table(["reason", "meaning", "number"], rows[1:])  # the first is "", for no reason


def pages() -> dict[Path, str]:
    """Return the text of each generated page."""
    note = "<!-- Generated from the code by `make docs`. Edit the code, and not this page. -->"
    blocks = {
        "settings.md": ["# Settings", note, *_settings()],
        "commands.md": ["# Commands", note, *_commands()],
        "checks.md": ["# Gate checks and review reasons", note, *_checks()],
    }
    return {DOCS / name: "\n\n".join(each) + "\n" for name, each in blocks.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
