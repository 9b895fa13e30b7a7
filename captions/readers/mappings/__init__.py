"""This package picks the photo, captions, split and labels out of the rows of any file format."""
