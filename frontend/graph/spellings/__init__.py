"""The ways in which a model may spell out attention or a norm."""
