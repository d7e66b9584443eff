"""Floors: the least KL that any policy of a class can reach."""
