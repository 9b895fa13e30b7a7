"""The config: its sections, presets and loading."""
