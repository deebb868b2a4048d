"""Checks that a case's arrays are valid and physically plausible."""
