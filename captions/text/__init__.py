"""Captions as words: the tokenizer, the vocabulary and caption lengths."""
