"""The search for settings: its space, and which trials go on."""
