"""The GPU check: what only a real card can prove, and how fast it is there."""
