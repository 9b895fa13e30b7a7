"""Decoding photos, their identity, and the survey of a data set's photos."""
