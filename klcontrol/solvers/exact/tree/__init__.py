"""p* by the junction tree on the factor graph."""
