"""How likely a caption is to be right, and whether it may be published unread."""
