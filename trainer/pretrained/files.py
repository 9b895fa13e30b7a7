"""SmolVLM's files, beside its weights. No TensorFlow."""

from pathlib import Path

from trainer.model.backbone import Backbone
from trainer.pretrained.sizes import Sizes, read_sizes

CONFIG, TOKENIZER = "config.json", "tokenizer.json"


def path_of(backbone: Backbone, name: str) -> Path:
    return Path(str(backbone.weights.path)).with_name(name)


def sizes_of(backbone: Backbone) -> Sizes:
    return read_sizes(path_of(backbone, CONFIG))
