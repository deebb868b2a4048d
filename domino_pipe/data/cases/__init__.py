"""Opens the cases of one store or of several."""
