"""This package exports a model to ONNX, optionally in int8, and captions photos with the export."""
