"""Trees, and the searches for nearest points and signed distances."""
