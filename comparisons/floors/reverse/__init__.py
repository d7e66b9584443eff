"""Searches for the least reverse KL, which is the least cost, in a class of policies."""
