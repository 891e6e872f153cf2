"""What a strategy writes its steps with."""
