"""The files that describe an exported model. Reading them needs no TensorFlow."""
