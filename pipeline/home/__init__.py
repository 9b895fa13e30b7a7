"""The folder that holds everything of one pipeline, and what is known of its runs."""
