"""This package defines the config's sections and presets, and loads a config from YAML."""
