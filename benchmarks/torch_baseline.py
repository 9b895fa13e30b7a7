"""The encoders' baseline: the same weights in PyTorch, through transformers, from JPEG bytes.

It runs in an interpreter of its own, and prints photos per second for each precision as JSON:

    python torch_baseline.py REPOSITORY PHOTO_FOLDER THREADS DTYPE...
"""

import io
import json
import sys
import time
from collections.abc import Callable, Sized
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

_PASSES = 3
_CPU_BATCHES, _GPU_BATCHES = (4, 16), (64,)  # the best counts


def best_seconds(work: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def best_rate(work: Callable[[Any], object], items: Sized) -> float:
    """Items per second in the best of a few passes; the first one warms up. Both sides use it."""
    return len(items) / best_seconds(partial(work, items), _PASSES)


def _rate(repository: str, photos: list[bytes], threads: int, dtype_name: str) -> float:
    import torch
    import transformers

    torch.set_num_threads(threads)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = getattr(torch, dtype_name)
    if "siglip" in repository:
        kind, mean, deviation = transformers.SiglipVisionModel, [0.5] * 3, [0.5] * 3
    else:
        kind, mean, deviation = (
            transformers.ResNetModel,
            [0.485, 0.456, 0.406],
            [0.229, 0.224, 0.225],
        )
    transformers.logging.set_verbosity_error()
    model = kind.from_pretrained(repository).eval()
    model = model.to(device, dtype, memory_format=torch.channels_last)

    def decode(photo: bytes) -> np.ndarray:
        image = Image.open(io.BytesIO(photo)).convert("RGB")
        return np.asarray(image.resize((224, 224), Image.Resampling.BICUBIC))

    @torch.inference_mode()
    def encode(photos: list[bytes], batch: int) -> None:
        for start in range(0, len(photos), batch):
            pixels = torch.from_numpy(np.stack([decode(p) for p in photos[start : start + batch]]))
            pixels = (pixels / 255 - torch.tensor(mean)) / torch.tensor(deviation)
            model(pixels.permute(0, 3, 1, 2).to(device, dtype)).pooler_output.float().cpu()

    batches = _GPU_BATCHES if device == "cuda" else _CPU_BATCHES
    return max(best_rate(partial(encode, batch=batch), photos) for batch in batches)


def main() -> None:
    repository, folder, threads, *dtypes = sys.argv[1:]
    photos = [path.read_bytes() for path in sorted(Path(folder).iterdir())]
    json.dump({name: _rate(repository, photos, int(threads), name) for name in dtypes}, sys.stdout)


if __name__ == "__main__":
    main()
