"""Notes which process takes each Beam job and loads each model.

Python imports this at its start when the folder is on PYTHONPATH, so Beam's workers do too.
"""

import os

import wrapt

WATCHED = {
    "components.example_gen": "write_shard",
    "trainer.data.features": "FeatureStore.add",
    "trainer.data.encoding": "FrozenEncoder.__init__",
    "trainer.export.served": "ServedModel.__init__",
}


def _watch(module):
    name = WATCHED[module.__name__]

    def note(function, instance, arguments, keywords):
        with open(os.environ["SPY_LOG"], "a") as log:
            log.write(f"{name} {os.getpid()}\n")
        return function(*arguments, **keywords)

    wrapt.wrap_function_wrapper(module, name, note)


for module in WATCHED:
    wrapt.register_post_import_hook(_watch, module)
