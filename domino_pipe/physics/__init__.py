"""What follows from a shape alone, as smooth torch functions of its vertices: its solid, and ideal flow around it."""
