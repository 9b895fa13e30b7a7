"""This package reads the TFRecord shards and stored features that training uses."""
