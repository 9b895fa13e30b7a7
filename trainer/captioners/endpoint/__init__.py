"""`openai:NAME`: a vision model behind an OpenAI-compatible endpoint."""
