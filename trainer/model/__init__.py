"""The interfaces that every kind of model implements."""
