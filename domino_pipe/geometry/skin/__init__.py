"""The wetted skin: what the air reaches of a body that may consist of touching, overlapping or nested solids."""
