"""This package captions photos through an OpenAI-compatible endpoint (`--model openai:NAME`)."""
