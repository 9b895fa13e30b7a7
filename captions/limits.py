"""Limits on input, each set above what real data needs. docs/data.md lists them."""

MAX_PIXELS = 170_000_000  # TensorFlow decodes no JPEG of more than 2**29 bytes
MAX_PHOTO_BYTES = 200_000_000
MAX_ANNOTATION_BYTES = 2_000_000_000
MAX_CAPTION_CHARACTERS = 5_000
MAX_JSON_DEPTH = 100
MAX_CAPTION_TOKENS = 200  # that a model writes
