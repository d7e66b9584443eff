"""A problem as a factor graph."""
