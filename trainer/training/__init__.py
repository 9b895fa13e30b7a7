"""The training loop, for any CaptionModel."""
