"""Measurements. None of them runs as a test at full size."""
