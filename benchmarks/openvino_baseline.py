"""SmolVLM's vision tower from `transformers`, converted by OpenVINO's own converter.

It runs in the peer's interpreter, and prints photos a second at its best number of streams:

    python openvino_baseline.py WORK.json THREADS
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from torch_baseline import best_rate  # isort: skip


def rate(work: dict[str, Any], threads: int) -> float:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino
    import torch
    import transformers

    model = transformers.Idefics3ForConditionalGeneration.from_pretrained(
        work["repository"], revision=work["revision"]
    ).model.eval()
    tower = model.vision_model

    class Tower(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, pixels: Any) -> Any:
            patches = tower.embeddings.patch_embedding(pixels).flatten(2).transpose(1, 2)
            encoded = tower.encoder(patches + tower.embeddings.position_embedding.weight)[0]
            return model.connector(tower.post_layernorm(encoded))

    shape, rates = [1, 3, 512, 512], []
    converted = openvino.convert_model(Tower(), example_input=torch.zeros(shape), input=shape)
    for streams in {1, threads}:
        settings = {"NUM_STREAMS": streams, "INFERENCE_NUM_THREADS": threads}
        queue = openvino.AsyncInferQueue(openvino.compile_model(converted, "CPU", settings))

        def encode(photos: list[str], queue: Any = queue) -> None:
            for photo in photos:
                image = Image.open(photo).convert("RGB")
                pixels = np.array(image.resize((512, 512), Image.Resampling.LANCZOS), np.float32)
                queue.start_async([pixels.transpose(2, 0, 1)[None] / 127.5 - 1])
            queue.wait_all()

        rates.append(best_rate(encode, work["photos"]))
    return max(rates)


if __name__ == "__main__":
    print(rate(json.loads(Path(sys.argv[1]).read_text()), int(sys.argv[2])))
