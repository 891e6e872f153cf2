"""These ops do the same work whatever the data: elementwise ops, products, windows and rearrangements."""
