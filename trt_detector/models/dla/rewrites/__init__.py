"""Changes to a graph, one a file. Each returns how many places it changed."""
