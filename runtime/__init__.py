"""The simulator, and the profile that it records."""
