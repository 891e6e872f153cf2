"""One record for each op: its types, its index map, its reference, and what a tile computes and is charged for."""
