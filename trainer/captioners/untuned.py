"""This module opens `untuned:NAME`, a pretrained model without any fine-tuning."""

from pkgutil import resolve_name

from captions import progress
from captions.errors import InputError
from trainer.captioners.captioner import Captioner
from trainer.captioners.kinds import Found, card_for
from trainer.encoders.settings import EncoderSettings
from trainer.model.family import family
from trainer.registry import MODELS, SCRATCH
from trainer.settings import ModelSettings, SearchSettings, untuned_search

_MODEL = "trainer.pretrained.untuned:UntunedModel"  # named as text, since it imports TensorFlow


def find(name: str, model: ModelSettings, search: SearchSettings) -> Found:
    """Return the model's card and loader. Missing weights are downloaded before it returns."""
    if name not in (pretrained := [each for each in MODELS if each != SCRATCH]):
        raise InputError(
            f"{name!r} is not a pretrained model. Choose from {', '.join(pretrained)}."
        )
    model = model.model_copy(update={"name": name})
    backbone = family(name).locate(model, EncoderSettings(), grid=True)
    identity = f"{backbone.weights.digest} {model.model_dump_json()} {search.model_dump_json()}"
    card = card_for(name, identity, untuned_search(search))
    card = card.model_copy(update={"cpu_precision": backbone.cpu_precision})

    def load() -> Captioner:
        with progress.working(f"Loading {backbone.name}"):
            return resolve_name(_MODEL)(card, backbone, model, untuned_search(search))

    return card, load
