"""The `.tw` language: from text to a graph, and back."""
