"""This package trains on machines that share a folder, with MultiWorkerMirroredStrategy."""
