"""This package finds the photo, captions, split and other columns in an annotation file's rows."""
