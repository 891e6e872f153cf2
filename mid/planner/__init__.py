"""Which options a plan takes."""
