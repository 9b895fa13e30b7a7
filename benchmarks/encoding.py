"""Photos encoded per second, from JPEG bytes, beside PyTorch and the processor's limit."""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.torch_baseline import best_rate
from trainer import machine
from trainer.backbone import locate
from trainer.data.encoding import FrozenEncoder
from trainer.encoders import ENCODERS
from trainer.encoders.settings import EncoderSettings
from trainer.settings import ModelSettings

_SECONDS_PER_PASS = 2  # at the limit


def measure(
    name: str, photos: list[bytes], flops_per_second: float, torch_python: str | None
) -> dict[str, Any]:
    """`ours` and `baseline` use the precision of training photos; `limit` is always float32's.

    `torch_python` is an interpreter that has torch, transformers and Pillow.
    """
    limit = flops_per_second / (ENCODERS[name].gflop * 1e9)
    photos = photos[: 16 * max(2, round(limit * _SECONDS_PER_PASS / 16))]
    build = partial(FrozenEncoder, locate(ModelSettings(), EncoderSettings(name=name), grid=False))

    fast = build(exact=False)
    ours = {fast.dtype: best_rate(fast, photos)}
    if not fast.exact:
        ours["float32"] = best_rate(build(exact=True), photos)
    theirs = _baseline(torch_python, name, photos, list(ours)) if torch_python else {}
    return {
        "name": f"encode_{name}",
        "ours": ours[fast.dtype],
        "baseline": theirs.get(fast.dtype),
        "limit": limit,
        "unit": "photos/s",
        "precision": fast.dtype,
        "ours_float32": ours["float32"],
        "baseline_float32": theirs.get("float32"),
    }


def _baseline(python: str, name: str, photos: list[bytes], dtypes: list[str]) -> dict[str, float]:
    script = Path(__file__).with_name("torch_baseline.py")
    with tempfile.TemporaryDirectory() as folder:
        for number, photo in enumerate(photos):
            Path(folder, f"{number:05d}.jpg").write_bytes(photo)
        arguments = [str(ENCODERS[name].repository), folder, str(machine.cores()), *dtypes]
        return json.loads(subprocess.check_output([python, str(script), *arguments]))
