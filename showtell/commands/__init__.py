"""The commands. Each module adds its own to the group `showtell`.

A command imports what it needs when it runs, so that `showtell --help` starts quickly.
"""

from typing import Any

import click

from showtell.commands import terminal


class _Command(click.Command):
    """Every command takes `--json`, which `terminal.answer` obeys."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.params.append(click.Option(["--json"], is_flag=True, help="Print one JSON value."))

    def invoke(self, context: click.Context) -> Any:
        context.meta[terminal.JSON] = context.params.pop("json")
        return super().invoke(context)


class _Group(click.Group):
    command_class = _Command
    group_class = type  # click's way to say that a subgroup is of this class too


@click.group(
    cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="showtell")
def showtell() -> None:
    """From photos and captions to a served captioning model."""
