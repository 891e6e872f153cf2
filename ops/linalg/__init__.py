"""These ops factor a matrix: LU and QR."""
