"""What a model of real photos decides on synthetic scenes, blank frames and noise.

python -m benchmarks.strange_photos MODEL [--each 50]
"""

import argparse
import io
import json
from collections import Counter

import numpy as np
from PIL import Image

from captions.synthetic import draw_scene
from showtell import api


def jpeg(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG")
    return file.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--each", type=int, default=50)
    given = parser.parse_args()
    draw, model = np.random.RandomState(0), api.load_model(given.model)
    shapes = [(*draw.randint(100, 800, 2), 3) for _ in range(given.each)]
    kinds = {
        "scenes": [draw_scene(index).jpeg for index in range(given.each)],
        "blank": [jpeg(np.zeros(shape) + draw.randint(-64, 320, 3)) for shape in shapes],
        "noise": [jpeg(draw.normal(draw.randint(256), draw.randint(10, 100), s)) for s in shapes],
    }
    reasons = {
        kind: Counter(row.get("reason", "published") for row in model.caption(photos))
        for kind, photos in kinds.items()
    }
    print(json.dumps(reasons, indent=1))


if __name__ == "__main__":
    main()
