"""What a trained model gives: predictions, forces, scores and reports."""
