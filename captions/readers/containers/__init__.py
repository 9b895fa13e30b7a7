"""This package has a module for each file format, whose `read` turns a Document into Tables."""
