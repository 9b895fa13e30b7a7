"""Captioning and scoring with a model, outside a run."""
