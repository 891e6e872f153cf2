"""The language, the graph IR and the reference evaluator."""
