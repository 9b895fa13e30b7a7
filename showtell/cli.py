"""Run the `showtell` command line, and turn errors and signals into messages and exit codes."""

import gc
import importlib
import io
import os
import signal
import sys
import threading
from collections.abc import Sequence

import click

from captions.errors import InputError, ShowtellError
from showtell.commands import showtell, terminal

INTERRUPTED = 130

for module in ("data", "deploy", "kubeflow", "operate", "review", "run", "use"):
    importlib.import_module(f"showtell.commands.{module}")  # importing registers its commands


def invoke(arguments: Sequence[str]) -> int:
    with terminal.showing_progress():
        suggested, state = None, {"is_resumable": False}
        try:
            return showtell.main(arguments, "showtell", standalone_mode=False, obj=state) or 0
        except click.ClickException as error:
            error.show()
            status, sentence = error.exit_code, error.format_message()
        except click.Abort:
            status, sentence = INTERRUPTED, "Interrupted."
            if state["is_resumable"]:
                sentence += " Run the same command again to resume."
            print(sentence, file=sys.stderr)
        except ModuleNotFoundError as error:  # for example, in an install made only for serving
            status, sentence = (
                1,
                f"This command needs the package {error.name}, which is not installed.",
            )
            print(f"Error: {sentence}", file=sys.stderr)
        except (ShowtellError, OSError) as error:
            status, sentence = 2 if isinstance(error, InputError) else 1, str(error)
            suggested = getattr(error, "suggested_settings", None)
            print(f"Error: {terminal.plain(sentence)}", file=sys.stderr)
    if "--json" in arguments:
        terminal.show_json(
            {"error": sentence} | ({"suggested_settings": suggested} if suggested else {})
        )
    return status


def _interrupt_again(unraisable: "sys.UnraisableHookArgs") -> None:
    """Send Ctrl-C again if it arrived inside a finalizer, where Python ignores exceptions."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGTERM)).start()
    else:
        sys.__unraisablehook__(unraisable)


def main() -> None:
    # At the default threshold, garbage collection takes a fifth of the time of importing TFX.
    gc.set_threshold(50_000)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # treat SIGTERM like Ctrl-C
    sys.unraisablehook = _interrupt_again
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = invoke(sys.argv[1:])
    gc.freeze()  # avoids over a second of collecting TensorFlow's objects at exit
    sys.exit(status)
