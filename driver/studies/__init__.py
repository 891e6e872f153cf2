"""Questions that take several runs: A/B, sweeps, validation and FP8 scales."""
