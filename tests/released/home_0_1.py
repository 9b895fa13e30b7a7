"""Builds a home with release 0.1, whose code must come first on the path. remake.py runs it.

    python home_0_1.py        in a folder that holds `photos/` and `my_decoder.py`

It leaves `home/`, and what that release said of it in `released.json`.
"""

import json
import logging
import shutil
from pathlib import Path

# Whatever the processor, so that the home behaves alike on every machine.
FLOAT32 = {"train.precision": "float32", "encoder.precision": "float32"}
ALWAYS_PUSH = {"gate.min_gain": -100, "gate.min_bleu4": 10}
QUICK = {"train.epochs": 6, "train.validate_every": 3, **FLOAT32, **ALWAYS_PUSH}
OWN_DECODER = {**QUICK, "decoder.name": "my_decoder:AdaptiveAttention", "decoder.hidden_size": 48}
INTERRUPTED = {
    **QUICK,
    "decoder.name": "attention",
    "decoder.tie_embeddings": True,
    "train.epochs": 1,
    "train.phases": [{"kind": "fine_tune", "layers": 2, "validate_every": 0.5}],
    "train.checkpoint_seconds": 0,
}
STOP_AT_STEP = 12  # of the second phase, after its first validation


class StopAtStep(logging.Handler):
    def emit(self, record):
        label, done, _ = getattr(record, "bar", ("", 0, 0))
        if label.startswith("Phase 2") and done == STOP_AT_STEP + 1:
            raise KeyboardInterrupt


def main():
    from pipeline import api, cli, history
    from pipeline.home import Home

    def run(settings, home="home", push=True):
        return api.run("photos", config="synthetic", settings=settings, home=home, push=push)

    runs = {"first": run(QUICK), "own_decoder": run(OWN_DECODER)}
    captions = {n: api.load_model(f"home/serving/{n}").caption("photos") for n in "12"}
    assert cli.invoke(["rollback", "--home", "home"]) == 0

    logger, stop = logging.getLogger("showtell"), StopAtStep()
    logger.setLevel(logging.DEBUG)
    logger.addHandler(stop)
    try:
        run(INTERRUPTED)
    except KeyboardInterrupt:
        logger.removeHandler(stop)
    # What this release makes of its own checkpoint.
    shutil.copytree("home", "copy")
    resumed = Path(run(INTERRUPTED, "copy", push=False)["model"], "assets.extra/training.json")
    curve = json.loads(resumed.read_text())["curve"]
    shutil.rmtree("copy")

    said = {"runs": runs, "captions": captions, "history": history.entries(Home("home"))}
    Path("released.json").write_text(json.dumps(said | {"resumed_curve": curve}))


if __name__ == "__main__":
    main()
