"""A plan as a Python script for ttnn. It is written from the plan and the records of its launches alone."""
