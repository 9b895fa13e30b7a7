"""This module defines the `tune` section of the config."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from pydantic import Field, field_validator, model_validator

from captions.section import Section
from trainer.model.family import Family
from trainer.settings import LikelihoodPhase

SHARES = (1 / 6, 1 / 2, 1.0)  # how much of phase 1 each round trains; 1 means all phases
REDUCTION_FACTOR = 4  # one trial in this many goes on to the next round

# The settings that a trial may change, by section (None allows all). The others would change the
# features or the scoring, or would take effect only after the trials have been ranked.
_TUNABLE: dict[str, set[str] | None] = {
    "decoder": None,
    "model": {"prompt", "rank", "alpha", "dropout"},
    "train": {*LikelihoodPhase.model_fields, "seed"} - {"validate_every", "accumulation_steps"},
}


class Range(Section):
    """A range of values to try. If both bounds are whole numbers, only whole numbers are tried."""

    min: int | float
    """The lowest value to try."""
    max: int | float
    """The highest value to try."""
    log: bool = False
    """Sample the range on a logarithmic scale, as suits a learning rate."""

    @model_validator(mode="after")
    def _is_a_range(self) -> "Range":
        if self.min >= self.max or (self.log and self.min <= 0):
            raise ValueError("min must be below max, and must be above 0 if log is true")
        return self


Values = list[bool | int | float | str] | Range


class TuneSettings(Section):
    """The hyperparameter search that `showtell tune` runs."""

    trials: int = Field(default=12, ge=2, le=1000)
    """How many combinations of settings to try. The first trial is the unchanged config."""
    space: dict[str, dict[str, Values]] = Field(default_factory=dict)
    """The values to try, as {section: {setting: list or range}}. Each model has a default."""
    seed: int = Field(default=0, ge=0)
    """The random seed for choosing each trial's values."""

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
                        f"{section}.{name} must be a list of numbers, of strings or of booleans, "
                        f"or else a range such as {{min: 0.1, max: 0.5}}"
                    )
        return space

    @property
    def trainings(self) -> float:
        """Return the cost of the whole search, as an equivalent number of full trainings."""
        total, going = 1.0, self.trials - 1
        for before, share in itertools.pairwise((0, *SHARES)):
            total, going = total + going * (share - before), math.ceil(going / REDUCTION_FACTOR)
        return total

    @property
    def decoder_names(self) -> list[str]:
        return extremes(self.space.get("decoder", {}).get("name", []))

    def for_model(self, family: Family) -> dict[str, Values]:
        """Return the search space, or the family's default one, with keys like `train.epochs`."""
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
    return [values.min, values.max] if isinstance(values, Range) else values


def in_section(values: Mapping[str, Any], section: str) -> dict[str, Any]:
    prefix = f"{section}."
    return {key.removeprefix(prefix): v for key, v in values.items() if key.startswith(prefix)}
