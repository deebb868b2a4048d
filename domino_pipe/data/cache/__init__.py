"""What depends only on a case: the cache, and what fills it."""
