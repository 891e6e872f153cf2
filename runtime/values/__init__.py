"""Tile programs, run on real bytes."""
