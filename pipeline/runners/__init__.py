"""This package runs the pipeline's graph, on this machine or on Kubeflow."""
