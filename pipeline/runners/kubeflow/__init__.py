"""Running the graph on Kubeflow Pipelines 2."""
