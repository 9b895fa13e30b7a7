"""This package estimates whether a caption is right, and decides whether to publish it unread."""
