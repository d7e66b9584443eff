"""The learners, and the rollouts that they learn from."""
