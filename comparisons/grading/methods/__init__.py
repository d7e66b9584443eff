"""The ways to score a policy: over joint states, chain by chain, and from trajectories."""
