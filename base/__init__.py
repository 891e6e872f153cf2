"""Diagnostics, number formats and files: what every level shares."""
