"""This package computes BLEU, ROUGE-L and CIDEr-D as the COCO evaluation does, without Java."""

from captions.metrics.cider import CiderReward
from captions.metrics.ptb import scoring_tokens
from captions.metrics.scorer import SIGNATURE, Scorer

__all__ = ["SIGNATURE", "CiderReward", "Scorer", "scoring_tokens"]
