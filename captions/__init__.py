"""This package reads data sets, checks photos, tokenizes and scores text, without TensorFlow."""
