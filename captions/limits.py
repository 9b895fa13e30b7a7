"""This module sets the limits on input, above what real data needs. docs/data.md lists them."""

MAX_PIXELS = 170_000_000  # TensorFlow decodes no JPEG of more than 2**29 bytes
MAX_PHOTO_BYTES = 200_000_000
MAX_ANNOTATION_BYTES = 2_000_000_000
MAX_EXPANSION = 100  # a compressed file may expand to this many times its size
SMALL_EXPANSION = 100_000_000  # any compressed file may expand to this many bytes
MAX_ROWS = 10_000_000  # in a Parquet file
MAX_ROW_BYTES = 10_000_000  # of a text or JSON file in a tar
MAX_SHEET_CELLS = 20_000_000
MAX_CAPTION_CHARACTERS = 5_000
MAX_JSON_DEPTH = 100
MAX_CAPTION_TOKENS = 200  # in a caption that a model writes
MAX_CONTEXT_COLUMNS = 16
MAX_CONTEXT_BYTES = 200  # of one value, in UTF-8
