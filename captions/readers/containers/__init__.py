"""Containers yield rows, each with its place. A module's `read` takes a Document to Tables."""
