"""This module defines the `ensemble` section of the config."""

from pydantic import Field, JsonValue

from captions.section import Section
from trainer.settings import MAX_SEED, DecoderSettings, TrainSettings

Recipe = tuple[DecoderSettings, TrainSettings]


class Member(Section):
    """An extra decoder in the ensemble. It copies the first one's settings, with the next seed."""

    decoder: dict[str, JsonValue] = Field(default_factory=dict)
    """The `decoder` settings in which this member differs from the first decoder."""
    train: dict[str, JsonValue] = Field(default_factory=dict)
    """The `train` settings in which this member differs from the first decoder."""


class EnsembleSettings(Section):
    """An ensemble of decoders that share one frozen encoder, and are exported as one model."""

    members: list[Member] = Field(default_factory=list, max_length=7)
    """The ensemble's extra decoders. The `decoder` and `train` sections describe the first one."""

    def recipes(self, decoder: DecoderSettings, train: TrainSettings) -> list[Recipe]:
        """Return the settings of every decoder, the first included. Raise ValueError if invalid."""
        recipes = [(decoder, train)]
        for number, member in enumerate(self.members):
            place, seed = f"ensemble.members.{number}", (train.seed + number + 1) % MAX_SEED
            if "warm_start" in member.train:
                raise ValueError(f"{place}: set train.warm_start for all members, not for one")
            its_decoder = decoder.changed(member.decoder, f"{place}.decoder")
            recipes.append(
                (its_decoder, train.changed({"seed": seed, **member.train}, f"{place}.train"))
            )
        if self.members and any(p.kind == "fine_tune" for _, each in recipes for p in each.phases):
            raise ValueError("an ensemble shares one frozen encoder, so remove the fine_tune phase")
        return recipes
