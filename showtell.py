"""showtell from Python: run a config, load a model and caption, score. See docs/python.md."""

import importlib.util as _util
import sys as _sys
from pathlib import Path as _Path

import showtell_command as _command

__all__ = ["InputError", "Model", "ShowtellError", "load_model", "run", "score"]


def _refuse_if_hidden() -> None:
    # On the path, our packages win over a plain folder of data such as `captions/`.
    if str(_command.ROOT) not in _sys.path:
        _sys.path.append(str(_command.ROOT))
    for name in _command.PACKAGES:
        spec = _util.find_spec(name)
        places = spec and [*(spec.submodule_search_locations or []), spec.origin]
        if places and _Path(str(places[0])).resolve() != _command.ROOT / name:
            raise ImportError(
                f"{places[0]} hides showtell's own package `{name}`. Rename it, start Python from "
                "another folder, or use the `showtell` command, which works anywhere."
            )


_refuse_if_hidden()

from pipeline.api import InputError, Model, ShowtellError, load_model, run, score  # noqa: E402
