"""Tile programs, run against the clock."""
