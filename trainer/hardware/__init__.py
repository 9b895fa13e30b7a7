"""The processors and memory of this machine, and how TensorFlow uses them."""
