"""This package reads and writes the files that describe a model, without importing TensorFlow."""
