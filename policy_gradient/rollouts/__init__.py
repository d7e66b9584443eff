"""Batches of episodes drawn from a policy, and the gradient that they estimate."""
