"""This package builds a finished run's result and advice, and finds its captions for review."""
