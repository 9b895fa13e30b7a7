"""SmolVLM, a pretrained captioner, with LoRA adapters on its language model."""
