"""This package handles captions as text: tokens, vocabulary, lengths and prompt columns."""
