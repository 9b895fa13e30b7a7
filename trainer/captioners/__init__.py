"""Loading a model of any kind, and captioning photos with it."""
