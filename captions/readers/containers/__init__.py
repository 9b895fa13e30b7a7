"""This package has a module for each annotation file format, which reads a file into tables."""
