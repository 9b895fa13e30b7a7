"""This package trains across machines, with MultiWorkerMirroredStrategy and a shared home."""
