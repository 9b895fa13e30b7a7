"""This package defines the interfaces that every kind of model implements."""
