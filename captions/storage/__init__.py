"""Reading and writing files safely: atomic writes, checksums and append-only files."""
