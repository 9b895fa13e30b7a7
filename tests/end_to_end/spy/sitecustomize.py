"""Notes which process takes each Beam job and loads each model, and brings about two mishaps.

Python imports this at its start when the folder is on PYTHONPATH, so the workers do too.
"""

import os
import signal
from contextlib import suppress
from pathlib import Path

import wrapt

WATCHED = {
    "components.example_gen": "write_shard",
    "trainer.data.features": "FeatureStore.add",
    "trainer.data.encoding": "FrozenEncoder.__init__",
    "trainer.captioners.served": "ServedModel.__init__",
}


def _now():
    """The folder for notes, and the engine and step that are running."""
    folder = Path(os.environ["SPY_FOLDER"])
    return folder, (folder / "now").read_text()


def _watch(module):
    name = WATCHED[module.__name__]

    def note(function, instance, arguments, keywords):
        folder, now = _now()
        with open(folder / f"{now}.log", "a") as log:
            log.write(f"{name} {os.getpid()}\n")
        result = function(*arguments, **keywords)
        if (now, name) == ("dask-ImageEncoder", "FeatureStore.add"):
            with suppress(FileExistsError):
                with open(folder / "killed", "x") as file:
                    file.write(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
        return result

    wrapt.wrap_function_wrapper(module, name, note)


def _repeat_finished_jobs(module):
    is_done = module._is_done
    module._is_done = lambda job: is_done(job) and not _now()[1].startswith("processes")


for module in WATCHED:
    wrapt.register_post_import_hook(_watch, module)
wrapt.register_post_import_hook(_repeat_finished_jobs, "components.beam.jobs")
