"""The mid IR: layouts, the traffic between them, steps, and what they cost."""
