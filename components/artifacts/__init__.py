"""What the steps hand to each other, what is served, and the cache's key."""
