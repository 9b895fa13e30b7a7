"""Running the graph, on this machine or on Kubeflow."""
