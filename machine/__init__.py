"""Machine descriptions, their fabrics, and the prices of kernels."""
