"""From a case's derived tables to the tensors of a sample."""
