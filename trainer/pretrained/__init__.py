"""This package implements SmolVLM, a pretrained captioner, with LoRA on its language model."""
