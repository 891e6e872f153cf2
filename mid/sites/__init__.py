"""The graph, cut into the closed units that are planned together."""
