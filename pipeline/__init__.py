"""Config, the graph, its runners, the command line and the report."""
