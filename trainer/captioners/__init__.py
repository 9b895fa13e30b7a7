"""This package loads a model of any kind and captions photos with it."""
