"""This package builds the TFX pipeline from a config, runs it, and manages its home folder."""
