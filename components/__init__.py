"""Our TFX components, their Beam jobs and the Transform function."""

import os

# Before any module here imports TFX: Google's auth library would look for a cloud metadata
# server, and TensorFlow would start without the settings that the trainer package gives it.
os.environ.setdefault("NO_GCE_CHECK", "true")

import trainer  # noqa: F401
