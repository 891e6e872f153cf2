"""Ops whose work depends on indices."""
