"""The family of models from scratch: a frozen encoder, and a decoder that starts from nothing."""

from captions.errors import InputError
from trainer import decoders
from trainer.encoders import ENCODERS, weights
from trainer.encoders.settings import EncoderSettings
from trainer.model.backbone import Backbone
from trainer.model.family import Cost, DataSize, Family, Gflop
from trainer.registry import DECODERS
from trainer.settings import DecoderSettings, ModelSettings, TrainSettings

_USUAL_WORDS, _MODEL_BYTES = 4000, 800e6
# On two cores: GFLOP/s of encoding, and seconds to learn a caption or a photo's samples once.
_REDUCED_RATE, _EXACT_RATE, _CAPTION_SECONDS, _SAMPLES_SECONDS = 305, 160, 0.002, 0.03


class Scratch(Family):
    graph = "trainer.decoders.adapter:DecoderModel"
    sections = ("encoder", "decoder", "ensemble")
    space = {
        "decoder": {"dropout": [0.1, 0.2, 0.3, 0.4, 0.5], "feature_dropout": [0.2, 0.4, 0.6]},
        "train": {
            "learning_rate": {"min": 0.0005, "max": 0.004, "log": True},
            "weight_decay": {"min": 0.05, "max": 0.8, "log": True},
            "label_smoothing": [0.0, 0.1, 0.2],
        },
    }
    has_fixed_words = True

    def locate(self, model: ModelSettings, encoder: EncoderSettings, grid: bool) -> Backbone:
        spec, found = ENCODERS[encoder.name], weights.locate(encoder)
        return Backbone(
            model=self.name,
            name=encoder.name,
            encoder=encoder,
            weights=found,
            feature_key=weights.feature_key(encoder, found),
            grid_size=encoder.grid_size if grid else None,
            gflop=spec.gflop,
            cpu_batch=spec.cpu_batch,
            reduced_precisions=("float16", "bfloat16") if spec.pretrained else (),
        )

    def read_by(self, decoder: DecoderSettings, backbone: Backbone) -> Backbone:
        if not decoders.needs_grid(decoder.name):
            return backbone.model_copy(update={"grid_size": None})
        if backbone.grid_size is None:
            raise InputError(
                f"The decoder {decoder.name} reads a grid: give ImageEncoder grid=True."
            )
        return backbone

    def on_the_hub(self, model: ModelSettings, encoder: EncoderSettings) -> tuple[str, str] | None:
        is_needed = ENCODERS[encoder.name].pretrained and encoder.weights is None
        return (encoder.name, "encoder.weights") if is_needed else None

    def gflop(
        self,
        backbone: Backbone,
        model: ModelSettings,
        decoder: DecoderSettings,
        beam_size: int,
        data: DataSize,
    ) -> Gflop:
        width = decoder.hidden_size
        lstm_and_logits = width * (4 * (width + decoder.embedding_size) + _USUAL_WORDS)
        forward = (data.words + 1) * 2e-9 * lstm_and_logits
        return Gflop(3 * forward, beam_size * forward, 13_000)

    def first_run(
        self,
        data: DataSize,
        model: ModelSettings,
        encoder: EncoderSettings,
        decoder: DecoderSettings,
        train: TrainSettings,
    ) -> Cost:
        spec, held_out = ENCODERS[encoder.name], data.eval + data.test
        seconds = 120 + spec.gflop * (data.train / _REDUCED_RATE + held_out / _EXACT_RATE)
        each = {
            "self_critical": data.train * _SAMPLES_SECONDS,
            "fine_tune": data.train * 3 * spec.gflop / _EXACT_RATE,
        }
        for phase in (train, *train.phases):
            kind = getattr(phase, "kind", "")
            seconds += phase.epochs * each.get(kind, data.captions * _CAPTION_SECONDS)
        has_grid = decoder.name not in DECODERS or DECODERS[decoder.name].needs_grid
        grid = has_grid * min(encoder.grid_size, spec.grid_side) ** 2 * spec.grid_channels
        stored = (4 * spec.vector_size + 2 * grid) * (data.train + held_out)
        return Cost(seconds / 60, _MODEL_BYTES + stored)
