"""This package handles captions as text: tokens, vocabulary, lengths and context for prompts."""
