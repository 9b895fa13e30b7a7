"""This package exports a trained model as a SavedModel."""
