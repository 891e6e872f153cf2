"""These ops work along whole rows: reductions, softmax, the norms, scans and attention."""
