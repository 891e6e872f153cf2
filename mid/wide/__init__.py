"""Wide fusions: several heavy ops, run block by block as one loop, so that what passes between them is never whole."""
