"""From a source's files to a checked case, and `prepare`."""
