"""The work of these ops depends on the data: indexed, sparse and ragged ops, experts and selection."""
