"""The simulator against published measurements."""
