"""The levels, joined: from a graph to tile programs."""
