"""The pipeline's TFX components, with their Beam jobs, artifacts and release gate."""

import os

# These lines must run before TFX is imported. Otherwise Google's auth library looks for a cloud
# metadata server, and TensorFlow starts without the settings that the trainer package gives it.
os.environ.setdefault("NO_GCE_CHECK", "true")

import trainer  # noqa: F401
