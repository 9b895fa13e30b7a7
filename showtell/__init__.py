"""The Python interface of showtell, which docs/python.md describes.

The modules in this package use a trained model or a home: the commands, servers and report.
"""

import importlib.util as _util
import sys as _sys
import typing as _typing
from pathlib import Path as _Path

if _typing.TYPE_CHECKING:
    from showtell.api import *  # noqa: F403

__all__ = [  # noqa: F405
    "InputError",
    "Model",
    "ShowtellError",
    "export_review",
    "import_review",
    "load_model",
    "run",
    "score",
]


def _refuse_if_hidden() -> None:
    """Raise ImportError if one of the user's modules has the name of one of our packages."""
    root = _Path(__file__).resolve().parents[1]
    # With `root` on sys.path, our packages take priority over a data folder such as `captions/`.
    if str(root) not in _sys.path:
        _sys.path.append(str(root))
    for name in ("captions", "trainer", "components", "pipeline"):
        spec = _util.find_spec(name)
        places = spec and [*(spec.submodule_search_locations or []), spec.origin]
        if places and _Path(str(places[0])).resolve() != root / name:
            raise ImportError(
                f"{places[0]} hides showtell's own package `{name}`. Rename it, start Python from "
                "another folder, or use the `showtell` command, which works anywhere."
            )


def __getattr__(name: str) -> object:
    """Import the interface on first use, so that the commands start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'showtell' has no attribute {name!r}")
    from showtell import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return __all__


_refuse_if_hidden()
