"""This package captions photos with a remote OpenAI-compatible model (`--model openai:NAME`)."""
