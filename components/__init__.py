"""Our TFX components, their Beam jobs and the Transform function."""
