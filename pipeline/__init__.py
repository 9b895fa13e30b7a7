"""The config, the graph, its runners, and the home."""
