"""This module implements successive halving (Jamieson and Talwalkar, 2016) for KerasTuner.

KerasTuner's Hyperband sets the number of trials itself, and tries fewer on a small budget: 8
settings for the cost of 6 trainings, where this tries 12 for 4.3. Here the user chooses the number,
and trial 1, which is the unchanged config, always trains to the end.
"""

import math
import random
from collections.abc import Mapping
from typing import Any

import keras_tuner
from keras_tuner.engine.trial import Trial, TrialStatus

from trainer.tuning.settings import REDUCTION_FACTOR, SHARES, Range, Values

NUMBER, SHARE = "tuner/trial", "tuner/share"  # among a KerasTuner trial's values
OBJECTIVE = "score"  # higher is better, so a loss is negated
_DRAWS_PER_TRIAL = 50  # random draws, after which a small space counts as exhausted


class SuccessiveHalving(keras_tuner.Oracle):
    """An oracle that trains all candidates briefly, and continues only the best in each round.

    Each round of a candidate is one KerasTuner trial. The same seed and scores repeat the search.
    """

    def __init__(
        self, space: Mapping[str, Values], as_given: dict[str, Any], trials: int, seed: int = 0
    ) -> None:
        super().__init__(
            keras_tuner.Objective(OBJECTIVE, "max"),
            hyperparameters=_declared(space),
            max_consecutive_failed_trials=math.inf,
        )
        self.verbose = 0
        self.candidates, draw = [as_given], random.Random(seed)
        for _ in range(trials * _DRAWS_PER_TRIAL):
            values = {
                each.name: _rounded(each.random_sample(draw.getrandbits(31)), space[each.name])
                for each in self.hyperparameters.space
            }
            if values not in self.candidates and len(self.candidates) < trials:
                self.candidates.append({name: values[name] for name in as_given})  # same key order
        others = range(2, len(self.candidates) + 1)
        self._round, self._waiting = 0, [(1, 1.0), *((number, SHARES[0]) for number in others)]

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        if not self._waiting and self._round + 1 < len(SHARES):
            last, self._round = SHARES[self._round], self._round + 1
            ranked = [t.hyperparameters.values for t in self.get_best_trials(None)]
            numbers = [values[NUMBER] for values in ranked if values[SHARE] == last]
            going_on = numbers[: math.ceil(len(numbers) / REDUCTION_FACTOR)]
            self._waiting = [(number, SHARES[self._round]) for number in going_on]
        if not self._waiting:
            return {"status": TrialStatus.STOPPED, "values": None}
        number, share = self._waiting.pop(0)
        values = {**self.candidates[number - 1], NUMBER: number, SHARE: share}
        return {"status": TrialStatus.RUNNING, "values": values}

    def get_best_trials(self, num_trials: int | None = 1) -> list[Trial]:
        """Rank trials by how far they trained, then by score. Earlier trials win ties."""
        done = [each for each in self.trials.values() if each.status == TrialStatus.COMPLETED]
        return sorted(done, key=lambda t: (-t.hyperparameters.values[SHARE], -t.score))[:num_trials]


def _declared(space: Mapping[str, Values]) -> keras_tuner.HyperParameters:
    declared = keras_tuner.HyperParameters()
    for name, values in sorted(space.items()):
        if isinstance(values, Range):
            is_whole = isinstance(values.min, int) and isinstance(values.max, int)
            kind = declared.Int if is_whole else declared.Float
            kind(name, values.min, values.max, sampling="log" if values.log else "linear")
        else:
            has_floats = any(isinstance(value, float) for value in values)
            declared.Choice(name, list(map(float, values)) if has_floats else values, ordered=False)
    return declared


def _rounded(value: Any, among: Values) -> Any:
    if isinstance(among, Range) and isinstance(value, float):
        return min(max(float(f"{value:.2g}"), among.min), among.max)
    return value
