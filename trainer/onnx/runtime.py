"""Captioning with an ONNX export. Photos become pixels, and ids text, here. No TensorFlow."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image

from captions.errors import ShowtellError
from trainer import manifest
from trainer.card import EXTRAS, read_card
from trainer.confidence.reasons import NONE, REASONS
from trainer.export.captioner import Captioner
from trainer.machine import cores

GRAPH, WEIGHTS, SPELLINGS = "model.onnx", "model.onnx.data", f"{EXTRAS}/spellings.json"

_RESAMPLING = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos3": Image.Resampling.LANCZOS,
}
_DTYPES = {"tensor(int32)": np.int32, "tensor(float)": np.float32}
_FATAL = 4


class OnnxModel(Captioner):
    def __init__(self, folder: Path) -> None:
        self.card = read_card(folder)
        manifest.require_intact(folder)
        stored = json.loads((folder / SPELLINGS).read_bytes())
        self._spellings = [text.encode(errors="surrogateescape") for text in stored]
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cores()  # its own count ignores the process's affinity
        options.log_severity_level = _FATAL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(
                folder / GRAPH, options, ["CPUExecutionProvider"]
            )
        except Exception as error:  # its errors have no base class of their own
            raise ShowtellError(f"The model in {folder} does not load ({error}).") from error

    def offers(self, signature: str) -> bool:
        return signature == "search"  # tf2onnx converts neither seeded draws nor strings

    def _call(self, name: str, **offered: Any) -> dict[str, np.ndarray]:
        assert self.offers(name)
        offered["pixels"] = [self._pixels(photo) for photo in offered["image"]]
        feed = {
            each.name: np.asarray(offered[each.name], _DTYPES[each.type])
            for each in self._session.get_inputs()
        }
        wanted = ["tokens", "log_prob", "confidence", "reason"]
        try:
            tokens, log_prob, confidence, reason = self._session.run(wanted, feed)
        except Exception as error:
            raise ShowtellError(f"ONNX Runtime failed to run the model ({error}).") from error
        return {
            "caption": np.array([[self._text(ids) for ids in photo] for photo in tokens], object),
            "log_prob": log_prob,
            "confidence": confidence,
            "decision": np.where(reason == NONE, b"publish", b"review"),
            "reason": np.array(REASONS, bytes)[reason],
        }

    def _pixels(self, photo: bytes) -> np.ndarray:
        """[S, S, 3]. In floating point, as TensorFlow resizes: rounding changes captions."""
        assert self.card.pixels
        size, method = (self.card.pixels.side,) * 2, _RESAMPLING[self.card.pixels.resampling]
        with Image.open(io.BytesIO(photo)) as image:
            colour = image if image.mode == "RGB" else image.convert("RGB")
            planes = [colour.getchannel(n).convert("F").resize(size, method) for n in range(3)]
        return np.stack([np.asarray(plane) for plane in planes], -1).clip(0, 255)

    def _text(self, ids: np.ndarray) -> bytes:
        """As `Tokenizer.text`."""
        return (
            b"".join(self._spellings[each] for each in ids).decode(errors="ignore").encode().strip()
        )
