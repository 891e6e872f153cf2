"""Bounds on a program, so that a mistake is refused quickly and never exhausts time or memory."""

MAX_TOKENS = 300_000  # names, numbers, marks and line ends
MAX_DEPTH = 100  # expressions, calls and loops inside one another
MAX_NODES = 200_000
MAX_STEPS = 1_000_000  # expressions evaluated; a def can expand without making a node
MAX_PASSES = 100_000  # of a loop's body, counting the loops around it
MAX_INTEGER = 2**63 - 1
