"""Batches of episodes drawn from a learned policy, and how they are weighted."""
