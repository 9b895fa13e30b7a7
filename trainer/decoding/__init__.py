"""Beam search and sampling, for any CaptionModel."""
