"""Caption photos and score models outside a pipeline run."""
