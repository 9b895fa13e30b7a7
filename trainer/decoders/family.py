"""This module defines the `scratch` model family: a frozen encoder and a newly trained decoder."""

from captions.errors import InputError
from trainer import decoders
from trainer.encoders import ENCODERS, weights
from trainer.encoders.settings import EncoderSettings
from trainer.model.backbone import Backbone
from trainer.model.family import Family, Workload
from trainer.registry import DECODERS
from trainer.settings import DecoderSettings, ModelSettings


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
            reduced_precisions=spec.reduced_precisions if spec.pretrained else (),
        )

    def read_by(self, decoder: DecoderSettings, backbone: Backbone) -> Backbone:
        if not decoders.needs_grid(decoder.name):
            return backbone.model_copy(update={"grid_size": None})
        if backbone.grid_size is None:
            raise InputError(
                f"The decoder {decoder.name} needs grid features. Pass grid=True to ImageEncoder."
            )
        return backbone

    def on_the_hub(self, model: ModelSettings, encoder: EncoderSettings) -> tuple[str, str] | None:
        is_needed = ENCODERS[encoder.name].pretrained and encoder.weights is None
        return (encoder.name, "encoder.weights") if is_needed else None

    def workload(
        self, model: ModelSettings, encoder: EncoderSettings, decoder: DecoderSettings
    ) -> Workload:
        spec = ENCODERS[encoder.name]
        has_grid = decoder.name not in DECODERS or DECODERS[decoder.name].needs_grid
        cells = min(encoder.grid_size, spec.grid_side) ** 2 if has_grid else 0
        return Workload(
            encode_gflop=spec.gflop,
            learn_seconds=0.002,
            write_seconds=0.005,
            photo_bytes=4 * spec.vector_size + 2 * cells * spec.grid_channels,
            model_bytes=800e6,
        )
