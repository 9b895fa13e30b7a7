"""Photos encoded per second, from JPEG bytes, beside PyTorch and the processor's limit."""

import json
import subprocess
import tempfile
from pathlib import Path

from benchmarks.rates import Row, matmul_limit, row
from benchmarks.torch_baseline import best_rate
from trainer.data.encoding import FrozenEncoder
from trainer.encoders import ENCODERS
from trainer.encoders.settings import EncoderSettings
from trainer.hardware import machine
from trainer.model.family import family
from trainer.settings import ModelSettings

_SECONDS_PER_PASS = 2  # at the limit


def measure(name: str, photos: list[bytes], torch_python: str) -> list[Row]:
    """`torch_python` is an interpreter that has torch, transformers and Pillow."""
    flops = ENCODERS[name].gflop * 1e9
    photos = photos[: 16 * max(2, round(matmul_limit("float32") / flops * _SECONDS_PER_PASS / 16))]
    backbone = family("scratch").locate(ModelSettings(), EncoderSettings(name=name), grid=False)
    fast = FrozenEncoder(backbone, exact=False)
    ours = {fast.dtype: best_rate(fast, photos)}
    if not fast.exact:
        ours["float32"] = best_rate(FrozenEncoder(backbone, exact=True), photos)
    theirs = _baseline(torch_python, name, photos, list(ours))
    return [
        row(
            f"encode_{name}_{each}",
            "photos/s",
            ours[each],
            theirs[each],
            matmul_limit(each) / flops,
        )
        for each in ours
    ]


def _baseline(python: str, name: str, photos: list[bytes], dtypes: list[str]) -> dict[str, float]:
    script = Path(__file__).with_name("torch_baseline.py")
    with tempfile.TemporaryDirectory() as folder:
        for number, photo in enumerate(photos):
            Path(folder, f"{number:05d}.jpg").write_bytes(photo)
        arguments = [str(ENCODERS[name].repository), folder, str(machine.cores()), *dtypes]
        return json.loads(subprocess.check_output([python, str(script), *arguments]))
