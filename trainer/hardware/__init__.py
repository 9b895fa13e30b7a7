"""This package detects the machine's processors and memory, and sets how TensorFlow uses them."""
