"""This package builds a finished run's result, with its audit status and its advice."""
