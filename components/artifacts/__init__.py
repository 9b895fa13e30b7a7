"""Code that reads and writes the steps' artifacts and the served models."""
