"""This package reads annotation files into a list of photos with their captions and splits."""
