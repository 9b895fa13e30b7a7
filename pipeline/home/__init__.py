"""This package manages a home: the pipeline's working directory and its history of runs."""
