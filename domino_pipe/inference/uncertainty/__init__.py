"""How far to trust a prediction: intervals, range warnings and the out-of-distribution score."""
