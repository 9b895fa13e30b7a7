"""Training across machines, with MultiWorkerMirroredStrategy and a shared home."""
