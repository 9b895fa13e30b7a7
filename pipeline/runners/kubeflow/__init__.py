"""This package runs the pipeline on Kubeflow Pipelines 2."""
