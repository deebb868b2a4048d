"""`predict`, `compare` and `Predictor`: predictions for new shapes."""
