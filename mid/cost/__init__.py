"""The estimates of steps, and the prices of many options at once."""
