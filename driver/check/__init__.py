"""Whether a run's values are right."""
