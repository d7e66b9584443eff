"""The compiled loops: sums over legs, and the moves that make up a sweep."""
