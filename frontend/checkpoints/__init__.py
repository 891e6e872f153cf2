"""Checkpoints of language models, as `transformers` saves them."""
