"""Scoring against a Monte Carlo reference."""
