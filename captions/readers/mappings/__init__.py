"""Mappings pick the photo, the captions, the split and the labels out of a container's rows."""
