"""Starts the `showtell` command, and its Beam workers, with our own packages.

A team's project often has a `pipeline` or a `trainer` too, which may come first on Python's path.
"""

import runpy
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

# Each may import those before it.
PACKAGES = ("captions", "trainer", "components", "pipeline", "showtell")
ROOT = Path(__file__).resolve().parent


def _import_our_packages() -> None:
    for name in PACKAGES:
        spec = PathFinder.find_spec(name, [str(ROOT)])
        if spec is None or spec.loader is None:
            raise ImportError(f"{ROOT} has no package {name}. Install showtell again.")
        if name not in sys.modules:
            sys.modules[name] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])


def main() -> None:
    _import_our_packages()
    from showtell import cli

    cli.main()


if __name__ == "__main__":  # as `python -m MODULE`
    sys.path[:] = [*sys.path[1:], sys.path[0]]  # this file's folder must not hide the library
    _import_our_packages()
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
