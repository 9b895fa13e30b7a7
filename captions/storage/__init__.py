"""This package reads and writes files safely, with atomic writes, checksums and backups."""
