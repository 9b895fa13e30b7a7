"""This package implements the hyperparameter search of `showtell tune`."""
