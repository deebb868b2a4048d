"""From a run and a shape to fields and forces."""
