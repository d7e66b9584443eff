"""Logged trajectories: reading, writing and grading them."""
