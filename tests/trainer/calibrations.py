"""Calibrations for tests, without a pipeline."""

import numpy as np

from captions.evidence.audit import Audit, HeldOutCaption
from captions.metrics.facts import words
from trainer.confidence import calibration


def audit_of(evidence, right, contexts=None):
    """`right` is True, False, or None for a caption that nobody has judged."""
    captions = [
        HeldOutCaption(
            *[str(n)] * 3, contexts[n] if contexts else {}, "a", float(each), True, False
        )
        for n, each in enumerate(evidence)
    ]
    judged = {
        str(n): {words("a"): bool(is_it)} for n, is_it in enumerate(right) if is_it is not None
    }
    return Audit(captions, judged)


def for_the_surer_half(rows):
    """Of `ServedModel.measure`: as if only the captions with the more evidence were right."""
    evidence = np.array([row["evidence"] for row in rows])
    furthest = calibration.unfamiliar_above([row["distance"] for row in rows])
    return calibration.fit(audit_of(evidence, evidence > np.median(evidence)), furthest, 0.7)
