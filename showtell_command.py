"""Start the `showtell` command or one of its Beam workers, importing showtell's own packages.

A user's project may have its own `pipeline` or `trainer` package earlier on Python's path.
"""

import ctypes
import os
import runpy
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

# In import order: each package may import the ones before it.
PACKAGES = ("captions", "trainer", "components", "pipeline", "showtell")
ROOT = Path(__file__).resolve().parent
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # parameter numbers of glibc's mallopt


def _allocate_with_glibc() -> None:
    """Make oneDNN allocate through glibc, because its own allocator never returns memory.

    glibc is about as fast if it keeps freed memory, which `machine.release_memory` then returns.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        os.environ.setdefault("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", "1")
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_ARENA_MAX, max(1, (os.cpu_count() or 1) // 2))


def _import_our_packages() -> None:
    for name in PACKAGES:
        spec = PathFinder.find_spec(name, [str(ROOT)])
        if spec is None or spec.loader is None:
            raise ImportError(f"{ROOT} has no package {name}. Install showtell again.")
        if name not in sys.modules:
            sys.modules[name] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])


def main() -> None:
    _allocate_with_glibc()
    _import_our_packages()
    if sys.argv[1:] and sys.argv[1].startswith("--id="):  # Flink or Spark is starting a worker
        from components.beam import boot

        boot.main()
    from showtell import cli

    cli.main()


if __name__ == "__main__":  # Run the module named in the first argument, like `python -m MODULE`.
    sys.path[:] = [*sys.path[1:], sys.path[0]]  # so this folder cannot shadow the standard library
    _allocate_with_glibc()
    _import_our_packages()
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
