"""The `tune` section of the config."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from pydantic import Field, field_validator, model_validator

from captions.section import Section
from trainer.model.family import Family
from trainer.settings import LikelihoodPhase

SHARES = (1 / 6, 1 / 2, 1.0)  # of the first phase, by the end of each round; 1 is every phase
ONE_IN = 4  # goes on to the next round

# By section, what a trial may change; None is anything. The rest would change the features or how
# trials are scored, or would show only after the part of the training by which they are ranked.
_TUNABLE: dict[str, set[str] | None] = {
    "decoder": None,
    "model": {"prompt", "rank", "alpha", "dropout"},
    "train": {*LikelihoodPhase.model_fields, "seed"} - {"validate_every", "accumulation_steps"},
}


class Range(Section):
    """Any number between two bounds, or any whole number if both are whole."""

    min: int | float
    """The lowest value."""
    max: int | float
    """The highest value."""
    log: bool = False
    """Draw evenly on a logarithmic scale, as suits a rate."""

    @model_validator(mode="after")
    def _is_a_range(self) -> "Range":
        if self.min >= self.max or (self.log and self.min <= 0):
            raise ValueError("min must be below max and, with log, above 0")
        return self


Values = list[bool | int | float | str] | Range


class TuneSettings(Section):
    """What `showtell tune` tries."""

    trials: int = Field(default=12, ge=2, le=1000)
    """How many sets of settings are tried. The first is the config as it stands."""
    space: dict[str, dict[str, Values]] = Field(default_factory=dict)
    """By section and setting, a list of values or a range. Empty, the kind of model's own."""
    seed: int = Field(default=0, ge=0)
    """Seeds the draws from the space."""

    @field_validator("space", mode="before")
    @classmethod
    def _is_tunable(cls, space: Any) -> Any:
        for section, given in space.items() if isinstance(space, dict) else ():
            if section not in _TUNABLE or not isinstance(given, dict):
                raise ValueError(f"{section} must be one of the sections {', '.join(_TUNABLE)}")
            for name, values in given.items():
                if (known := _TUNABLE[section]) and name not in known:
                    raise ValueError(
                        f"{section}.{name} cannot be tuned; these can: {', '.join(sorted(known))}"
                    )
                if isinstance(values, dict):
                    Range.of(values, f"{section}.{name}")
                elif not isinstance(values, Range) and not _are_choices(values):
                    raise ValueError(
                        f"{section}.{name} must be a list of numbers, of texts or of true and "
                        "false, or else a range such as {min: 0.1, max: 0.5}"
                    )
        return space

    @property
    def trainings(self) -> float:
        """What the trials' steps come to."""
        total, going = 1.0, self.trials - 1
        for before, share in itertools.pairwise((0, *SHARES)):
            total, going = total + going * (share - before), math.ceil(going / ONE_IN)
        return total

    @property
    def decoder_names(self) -> list[str]:
        """Those that the space names."""
        return extremes(self.space.get("decoder", {}).get("name", []))

    def for_model(self, family: Family) -> dict[str, Values]:
        """The space, by dotted key."""
        space = self.space or TuneSettings(space=dict(family.space)).space
        return {
            f"{section}.{key}": values
            for section in space
            for key, values in space[section].items()
        }


def _are_choices(values: Any) -> bool:
    kinds = set(map(type, values)) if isinstance(values, list) else set()
    return bool(kinds) and (kinds <= {int, float} or kinds in ({str}, {bool}))


def extremes(values: Values) -> list[Any]:
    """If each of these is allowed, so is every value."""
    return [values.min, values.max] if isinstance(values, Range) else values


def in_section(values: Mapping[str, Any], section: str) -> dict[str, Any]:
    """From dotted keys."""
    prefix = f"{section}."
    return {key.removeprefix(prefix): v for key, v in values.items() if key.startswith(prefix)}
