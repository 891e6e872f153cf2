"""From tile programs and data to outputs and a profile."""
