"""Plain Python and Pillow: data set readers, photo checks, the tokenizer and the metrics."""
