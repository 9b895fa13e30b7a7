"""showtell from Python: run a config, load a model and caption, score. See docs/python.md.

The modules beside this one are what uses a model or a home: the commands, the servers, the report.
"""

import importlib.util as _util
import sys as _sys
import typing as _typing
from pathlib import Path as _Path

if _typing.TYPE_CHECKING:
    from showtell.api import InputError, Model, ShowtellError, load_model, run, score

__all__ = ["InputError", "Model", "ShowtellError", "load_model", "run", "score"]


def _refuse_if_hidden() -> None:
    root = _Path(__file__).resolve().parents[1]
    # On the path, our packages win over a plain folder of data such as `captions/`.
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
    """On first use, since every command imports this package and must start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'showtell' has no attribute {name!r}")
    from showtell import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return __all__


_refuse_if_hidden()
