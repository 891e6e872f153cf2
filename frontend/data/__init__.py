"""The values of a graph's inputs and params: from files, or from a seed."""
