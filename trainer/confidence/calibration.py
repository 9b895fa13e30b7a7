"""This module fits the calibration that turns a caption's score into a confidence and decision.

The decision is to publish or to review. The calibration is fitted on the `eval` split, and kept in
a small file of the model, so that it can be replaced without a new export.
"""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from captions.evidence import promise
from captions.evidence.audit import Audit
from captions.storage import atomic
from captions.text.context import Context
from trainer.confidence import reasons
from trainer.confidence.decision import Numbers, decide
from trainer.request import Caption, Row
from trainer.stored import card, manifest
from trainer.stored.card import Calibration, Promise

FILE = "assets/calibration.csv"
_SHOWN_PRECISIONS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
# The minimum slope, in log odds per standard deviation of the score. On few photos the fitted slope
# may be negative by chance, which would rank the best captions as the least confident.
_LEAST_SLOPE = 0.05
_FAMILIAR_SHARE = 0.98  # the share of `eval` photos that count as familiar
_ROUNDING = 1e-3  # allows for scores that differ slightly between a photo and its stored features


def unfamiliar_above(distances: Sequence[float]) -> float:
    return float(np.quantile(distances, _FAMILIAR_SHARE, method="higher")) * (1 + _ROUNDING)


def may_be_empty(contexts: Sequence[Context], precision: float) -> dict[str, bool]:
    """Return, for each input table column, whether a photo that lacks it may still be published.

    That needs enough calibration photos with the column empty to certify `precision`.
    """
    needed = promise.photos_needed(precision)
    return {name: sum(not each[name] for each in contexts) >= needed for name in contexts[0]}


def fit(
    audit: Audit,
    unfamiliar_above: float,
    precision: float,
    is_refuted: Callable[[float], bool] = lambda precision: False,
    on_trial: bool = False,
) -> Calibration:
    """Fit the map from score to confidence, and a publish threshold for each reachable precision.

    `audit` has the held-out captions and whether each is right. A photo further than
    `unfamiliar_above` from the training photos goes to review. `is_refuted(precision)` says whether
    random reviews have disproved that precision. `on_trial` means that they disproved an earlier
    model's, so this model may not publish until people have spot-checked its captions.
    """
    slope, intercept = _platt(
        np.array([one.evidence for one in audit.captions]),
        np.array([bool(audit.right[one.hash]) for one in audit.captions]),
    )

    def threshold(precision: float) -> float | None:
        if is_refuted(precision) or not (earned := audit.earned(precision)):
            return None
        last, *below = (one.evidence for one in audit.ranked[int(earned["photos"]) - 1 :])
        least = (last + below[0]) / 2 if below else last - _ROUNDING
        return float(expit(slope * least + intercept))

    earned = None
    if is_refuted(precision):
        reason = reasons.WITHDRAWN
    elif earned := audit.earned(precision):
        reason = reasons.NEEDS_SPOT_CHECKS if on_trial else reasons.LOW_CONFIDENCE
    elif len(audit.captions) < promise.photos_needed(precision):
        reason = reasons.TOO_FEW_PHOTOS
    else:
        reason = reasons.NEEDS_AUDIT if audit.to_judge(precision) else reasons.NEEDS_BETTER_MODEL
    return Calibration(
        photos=len(audit.captions),
        slope=slope,
        intercept=intercept,
        unfamiliar_above=unfamiliar_above,
        precision=precision,
        thresholds={each: threshold(each) for each in sorted({*_SHOWN_PRECISIONS, precision})},
        promise=Promise.model_validate(earned) if earned and not on_trial else None,
        reason=reasons.REASONS[reason],
        may_be_empty=may_be_empty([one.context for one in audit.captions], precision),
        needs_verdicts=audit.needs_verdicts(precision),
        on_trial=on_trial,
        to_judge=len(audit.to_judge(precision)),
    )


def numbers(fitted: Calibration) -> Numbers:
    return Numbers(
        fitted.slope,
        fitted.intercept,
        fitted.threshold or Numbers().threshold,
        fitted.unfamiliar_above,
        reasons.REASONS.index(fitted.reason),
        sum(2**n for n, allowed in enumerate(fitted.may_be_empty.values()) if not allowed),
    )


def as_csv(numbers: Numbers) -> str:
    return ",".join(repr(float(each)) for each in numbers)


def write(model: Path, fitted: Calibration, folder: Path) -> None:
    with atomic.staged(folder) as stage:
        atomic.copy_folder(model, stage)
        attach(stage, fitted)


def attach(model: Path, fitted: Calibration) -> None:
    about = card.read_card(model).with_calibration(fitted)
    manifest.replace(model, about, {FILE: as_csv(numbers(fitted)).encode()})


def decided(row: Row, fitted: Calibration | None, context: Context | None = None) -> Caption:
    """Turn a caption's raw scores into its confidence and a decision to publish or review it."""
    caption = Caption.from_row(row)
    if fitted is None or "evidence" not in row:
        return caption
    faults = {reasons.REASONS.index(each): caption.reason == each for each in reasons.OWN_FAULTS}
    faults[reasons.MISSING_CONTEXT] = card.lacks_context(context or {}, fitted.may_be_empty)
    confidence, reason = decide(np, numbers(fitted), row["evidence"], row["distance"], faults)
    return caption._replace(
        confidence=float(confidence),
        decision="review" if reason else "publish",
        reason=reasons.REASONS[reason] or None,
    )


def _platt(evidence: np.ndarray, right: np.ndarray) -> tuple[float, float]:
    """Fit Platt scaling's slope and intercept. The slope is positive, so the ranking is kept."""
    count, positives = len(right), int(right.sum())
    # Platt's targets stop short of 0 and 1, so the fit exists even if every caption is right.
    targets = np.where(right, (positives + 1) / (positives + 2), 1 / (count - positives + 2))
    mean, deviation = float(evidence.mean()), max(float(evidence.std()), 1e-3)
    scaled = np.tile((evidence - mean) / deviation, 2)[:, None]
    weights = np.concatenate([targets, 1 - targets])
    fitted = LogisticRegression().fit(scaled, np.repeat([1, 0], count), weights)
    slope, intercept = float(fitted.coef_[0, 0]), float(fitted.intercept_[0])
    if slope < _LEAST_SLOPE:
        slope, intercept = _LEAST_SLOPE, math.log(targets.mean() / (1 - targets.mean()))
    return slope / deviation, intercept - slope * mean / deviation
