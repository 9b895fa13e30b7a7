"""This package defines the commands. Each module adds its own to the click group `showtell`.

A command imports what it needs when it runs, so that `showtell --help` starts quickly.
"""

from typing import Any

import click

from showtell.commands import terminal


class _Command(click.Command):
    """A click command with a `--json` flag, which makes `terminal.answer` print JSON."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.params.append(click.Option(["--json"], is_flag=True, help="Print the result as JSON."))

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
    """Train, evaluate and serve an image captioning model with a TFX pipeline.

    The home (--home) is the pipeline's working directory. Each caption is marked `publish` or
    `review`. The promise is the certified precision: the share of `publish` captions that are
    right, as shown on held-out photos. A verdict is a reviewer's decision about a caption.

    Start with `showtell check PATH`, and then `showtell run --data PATH`.
    """
