"""The pipeline's TFX components, with their Beam jobs, artifacts and release gate."""

import os
import warnings

# These lines must run before TFX is imported. Otherwise Google's auth library looks for a cloud
# metadata server, and TensorFlow starts without the settings that the trainer package gives it.
os.environ.setdefault("NO_GCE_CHECK", "true")
# Importing Beam would print four notices about Google's support for Python 3.10.
warnings.filterwarnings("ignore", category=FutureWarning, module="google.api_core")

import trainer  # noqa: E402, F401
