"""This module captions photos with an ONNX export, without TensorFlow."""

import io
import json
from collections.abc import Callable, Collection, Sequence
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
from trainer.stored.card import EXTRAS, TOKENIZER, ModelCard, read_card

GRAPH, WEIGHTS, SPELLINGS = "model.onnx", "model.onnx.data", f"{EXTRAS}/spellings.json"
# The two halves of GRAPH, for a model whose encoder OpenVINO runs. All three share WEIGHTS.
ENCODER, SEARCH = "encoder.onnx", "search.onnx"

_RESAMPLING = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos3": Image.Resampling.LANCZOS,
}
_DTYPES = {"tensor(int32)": np.int32, "tensor(float)": np.float32}
_FATAL = 4


class OnnxModel(Captioner):
    def __init__(self, folder: Path, accelerate: bool = True) -> None:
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
        self._encoder: Callable[[np.ndarray], dict[str, np.ndarray]] | None = None
        try:
            if accelerate and self.card.cpu_precision:
                self._encoder = _compiled(folder / ENCODER, self.card.cpu_precision)
            self._session = session(folder / (SEARCH if self._encoder else GRAPH))
        except ModuleNotFoundError:
            raise
        except Exception as error:  # ONNX Runtime's and OpenVINO's errors share no base class
            raise ShowtellError(
                f"The model in {folder} does not load ({error}). If it is a copy, copy it again."
            ) from error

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
        offered = defaults(self.card.search) | requests[0].options.given
        offered["pixels"] = np.stack([pixels(request.photo, self.card) for request in requests])
        if self._encoder:
            offered |= self._encoder(offered["pixels"])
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

    def _texts(self, ids: np.ndarray) -> np.ndarray:
        joined = self._spellings[ids].sum(-1)
        return np.vectorize(lambda t: t.decode(errors="ignore").encode().strip(), [object])(joined)


def pixels(photo: bytes, card: ModelCard) -> np.ndarray:
    """Decode and resize a photo to float pixels. Rounding them would change the captions."""
    assert card.pixels
    size, method = (card.pixels.side,) * 2, _RESAMPLING[card.pixels.resampling]
    with Image.open(io.BytesIO(photo)) as image:
        colour = image if image.mode == "RGB" else image.convert("RGB")
        planes = [colour.getchannel(n).convert("F").resize(size, method) for n in range(3)]
    return np.stack([np.asarray(plane) for plane in planes], -1).clip(0, 255)


def session(graph: Path | bytes) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()  # its own count ignores the process's affinity
    options.log_severity_level = _FATAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def _compiled(graph: Path, precision: str) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    from trainer.hardware.compiled import CompiledEncoder, openvino

    model = openvino.Core().read_model(graph)
    model.reshape([1, *list(model.input().partial_shape)[1:]])
    names = ["grid" if "grid" in each.names else "vector" for each in model.outputs]
    encoder = CompiledEncoder(model, precision)
    return lambda photos: dict(zip(names, encoder(photos), strict=True))
