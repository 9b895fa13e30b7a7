"""This package decodes photos, identifies them, finds duplicates and assigns them to splits."""
