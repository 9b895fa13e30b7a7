"""A model as one ONNX graph from pixels to token ids, and captioning with it."""
