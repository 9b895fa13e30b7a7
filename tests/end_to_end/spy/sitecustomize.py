"""Notes which process takes each Beam job and loads each model, and kills some of the workers.

Python imports this at its start when the folder is on PYTHONPATH, so the workers do too.
"""

import os
import shutil
import signal
from collections import Counter
from contextlib import suppress
from pathlib import Path

import wrapt

WATCHED = {
    "components.example_gen": "write_shard",
    "trainer.data.features": "FeatureStore.add",
    "trainer.data.encoding": "FrozenEncoder.__init__",
    "trainer.captioners.served": "ServedModel.__init__",
    "showtell.backfill.output": "_write",
}
# A worker dies when it has written its second job's output, before it can report that job as done.
FATAL = {"ImageEncoder": "FeatureStore.add", "backfill": "_write"}
_calls = Counter()


def _now():
    """The folder for notes, and the engine and step that are running."""
    folder = Path(os.environ["SPY_FOLDER"])
    return folder, (folder / "now").read_text()


def _watch(module):
    name = WATCHED[module.__name__]

    def note(function, instance, arguments, keywords):
        folder, now = _now()
        with open(folder / f"{now}.log", "a") as log:
            log.write(f"{name} {os.getpid()} {os.environ.get('TEST_HOST', 'launcher')}\n")
        result = function(*arguments, **keywords)
        engine, _, step = now.partition("-")
        if (engine, name) == ("portable", "write_shard"):  # as a worker that died here leaves it
            shutil.copy(arguments[0], arguments[0].with_name(".staging-0123456789ab.tfrecord"))
        _calls[now, name] += 1
        is_fatal = FATAL.get(step) == name and _calls[now, name] == 2
        if is_fatal and engine in ("dask", "flink", "spark"):
            with suppress(FileExistsError):
                with open(folder / f"{now}.killed", "x") as file:
                    file.write(str(os.getpid()))
                # Dask loses a process. Flink and Spark lose a whole host, with its JVM.
                os.kill(os.getpid() if engine == "dask" else 0, signal.SIGKILL)
        return result

    wrapt.wrap_function_wrapper(module, name, note)


def _repeat_finished_jobs(module):
    is_done = module._is_done
    module._is_done = lambda job: is_done(job) and not _now()[1].startswith("processes")


for module in WATCHED:
    wrapt.register_post_import_hook(_watch, module)
wrapt.register_post_import_hook(_repeat_finished_jobs, "components.beam.jobs")
