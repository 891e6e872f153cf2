"""Machine descriptions, their fabrics, and the kernel catalogue."""
