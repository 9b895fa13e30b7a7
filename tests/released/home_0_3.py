"""Builds a home with release 0.3, whose code must come first on the path. remake.py runs it.

    python home_0_3.py        in a folder that holds `photos/`

It leaves `home/`, and what that release said of it in `released.json`.
"""

import hashlib
import json
from pathlib import Path

# Whatever the processor, so that the home behaves alike on every machine.
FLOAT32 = {"train.precision": "float32", "encoder.precision": "float32"}
QUICK = {"train.epochs": 12, "train.validate_every": 12, **FLOAT32}
PRECISION = 0.5  # so that it publishes some


def main():
    import showtell
    from captions import verdicts
    from captions.synthetic import draw_scene
    from pipeline.home.folder import Home
    from showtell import history

    Home("home").create()
    reviews = Path("home/reviews")
    for number, verdict in enumerate(["accept", "edit"], 9000):
        scene = draw_scene(number)
        line = verdicts.Line(
            file_hash=hashlib.sha256(scene.jpeg).hexdigest(),
            name=f"{number}.jpg",
            verdict=verdict,
            caption=scene.captions[0],
            model_caption=scene.captions[0] if verdict == "accept" else "a shape",
        )
        verdicts.Verdicts(reviews).add(line, scene.jpeg)
    settings = QUICK | {"confidence.precision": PRECISION}
    said = {
        "run": showtell.run("photos", config="synthetic", settings=settings, home="home"),
        "captions": showtell.load_model(home="home").caption("photos"),
        "verdicts": [[v.name, v.caption, v.corrected] for v in verdicts.standing(reviews)],
        "history": history.entries(Home("home")),
    }
    Path("released.json").write_text(json.dumps(said))


if __name__ == "__main__":
    main()
