"""p* by the backward recursion over joint states."""
