"""The `ensemble` section of the config."""

from pydantic import Field, JsonValue

from captions.section import Section
from trainer.settings import MAX_SEED, DecoderSettings, TrainSettings

Recipe = tuple[DecoderSettings, TrainSettings]


class Member(Section):
    """A further decoder. It is the first one with the next seed, but for what it sets."""

    decoder: dict[str, JsonValue] = Field(default_factory=dict)
    """Settings of `decoder` that differ for it."""
    train: dict[str, JsonValue] = Field(default_factory=dict)
    """Settings of `train` that differ for it."""


class EnsembleSettings(Section):
    """Several decoders on one frozen encoder, exported and gated as one model."""

    members: list[Member] = Field(default_factory=list, max_length=7)
    """The decoders after the first, which `decoder` and `train` describe."""

    def recipes(self, decoder: DecoderSettings, train: TrainSettings) -> list[Recipe]:
        """Of every decoder, the first included. Raises ValueError."""
        recipes = [(decoder, train)]
        for number, member in enumerate(self.members):
            place, seed = f"ensemble.members.{number}", (train.seed + number + 1) % MAX_SEED
            if "warm_start" in member.train:
                raise ValueError(f"{place}: train.warm_start is for all members or none")
            its_decoder = decoder.changed(member.decoder, f"{place}.decoder")
            recipes.append(
                (its_decoder, train.changed({"seed": seed, **member.train}, f"{place}.train"))
            )
        if self.members and any(p.kind == "fine_tune" for _, each in recipes for p in each.phases):
            raise ValueError("an ensemble shares one frozen encoder, so it has no fine_tune phase")
        return recipes
