"""This module runs a pretrained captioner without fine-tuning, as if it were an exported model."""

from trainer.captioners.served import ServedModel
from trainer.decoding.search import Limits
from trainer.export.signatures import Signatures
from trainer.hardware import devices, machine
from trainer.model.backbone import Backbone
from trainer.model.interface import ModelSpec
from trainer.pretrained.smolvlm import SmolVlm
from trainer.settings import ModelSettings, SearchSettings
from trainer.stored.card import ModelCard

_LOOP = 4  # the value of `Limits.loop`, which a tuned model derives from its training captions


class UntunedModel(ServedModel):
    def __init__(
        self, card: ModelCard, backbone: Backbone, settings: ModelSettings, search: SearchSettings
    ) -> None:
        on_cpu = not devices.configure()
        self.card = card
        self._name = f"The pretrained model {backbone.name}"
        is_fast = on_cpu and backbone.cpu_precision == "bfloat16" and machine.has_fast_bfloat16()
        model = SmolVlm.untuned(ModelSpec(backbone, settings), "bfloat16" if is_fast else "float32")
        encoder = SmolVlm.load_encoder(backbone)
        self._use_stages(Signatures(encoder, model, search, Limits(loop=_LOOP)).stage)
