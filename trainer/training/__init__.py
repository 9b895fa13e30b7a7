"""This package holds the training loop, which works with any CaptionModel."""
