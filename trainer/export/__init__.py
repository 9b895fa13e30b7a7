"""Writing a SavedModel, and captioning with one."""
