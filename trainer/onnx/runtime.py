"""Captioning with an ONNX export. Photos become pixels, and ids text, here. No TensorFlow."""

import io
import json
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

from captions.errors import ShowtellError
from captions.text.context import as_text, padded
from trainer.captioners.captioner import Captioner, captions_in
from trainer.confidence.reasons import CUT_SHORT, EMPTY, INT8, NONE, REASONS
from trainer.hardware.machine import cores
from trainer.request import SAMPLE, Caption, Request, Row, defaults
from trainer.stored import manifest
from trainer.stored.card import EXTRAS, TOKENIZER, read_card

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
        self._spellings = np.array([t.encode(errors="surrogateescape") for t in stored], object)
        if self.card.context:
            from tokenizers import Tokenizer

            self._subwords = Tokenizer.from_file(str(folder / EXTRAS / TOKENIZER))
            self._subwords.encode_special_tokens = True  # "<image>" in a value is only text
            self._subwords.no_truncation()
            self._subwords.no_padding()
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

    def _options_taken(self, signature: str) -> Collection[str]:
        # tf2onnx converts neither seeded draws nor strings.
        return [] if signature == SAMPLE else [each.name for each in self._session.get_inputs()]

    def with_signals(self, requests: Sequence[Request[bytes]]) -> list[Row]:
        found = self._outputs(requests)
        return [
            best.row() | {name: float(found[name][photo, 0]) for name in ("evidence", "distance")}
            for photo, (best,) in enumerate(captions_in(found))
        ]

    def _find(self, requests: Sequence[Request[bytes]]) -> list[list[Caption]]:
        return captions_in(self._outputs(requests))

    def _outputs(self, requests: Sequence[Request[bytes]]) -> dict[str, np.ndarray]:
        """The graph's, with texts as a SavedModel gives them."""
        offered = defaults(self.card.search) | requests[0].options.given
        offered["pixels"] = [self._pixels(request.photo) for request in requests]
        if self.card.context:
            texts = [as_text(self.context_of(request.context)) for request in requests]
            encoded = self._subwords.encode_batch(texts, add_special_tokens=False)
            offered["context"] = padded([each.ids for each in encoded])
        feed = {
            each.name: np.asarray(offered[each.name], _DTYPES[each.type])
            for each in self._session.get_inputs()
        }
        names = [each.name for each in self._session.get_outputs()]
        try:
            found = dict(zip(names, self._session.run(names, feed), strict=True))
        except Exception as error:
            raise ShowtellError(f"ONNX Runtime failed to run the model ({error}).") from error
        reason, is_cut = found["reason"], self._spellings[found["tokens"][..., -1]] != b""
        reason = np.where(is_cut & (reason != EMPTY), CUT_SHORT, reason)  # older exports lack it
        if self.card.is_uncertified_int8:
            reason = np.where(reason == NONE, INT8, reason)
        found |= {
            "caption": self._texts(found["tokens"]),
            "reason": np.array(REASONS, bytes)[reason],
        }
        if self.card.alternatives:
            found["doubt_words"] = self._texts(found["doubt_tokens"])
            found["alternative"] = np.char.encode(self.card.alternatives)[found["alternative"]]
        return found

    def _pixels(self, photo: bytes) -> np.ndarray:
        """[S, S, 3]. In floating point, as TensorFlow resizes: rounding changes captions."""
        assert self.card.pixels
        size, method = (self.card.pixels.side,) * 2, _RESAMPLING[self.card.pixels.resampling]
        with Image.open(io.BytesIO(photo)) as image:
            colour = image if image.mode == "RGB" else image.convert("RGB")
            planes = [colour.getchannel(n).convert("F").resize(size, method) for n in range(3)]
        return np.stack([np.asarray(plane) for plane in planes], -1).clip(0, 255)

    def _texts(self, ids: np.ndarray) -> np.ndarray:
        """[P, K] for ids [P, K, T], as `Tokenizer.text`."""
        joined = self._spellings[ids].sum(-1)
        return np.vectorize(lambda t: t.decode(errors="ignore").encode().strip(), [object])(joined)
