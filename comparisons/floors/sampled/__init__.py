"""Floors of problems whose joint states are too many to list."""
