"""A policy beside p*: its score, its diagnosis, its occupancy and its values."""
