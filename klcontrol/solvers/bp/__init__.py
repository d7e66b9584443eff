"""Approximate solutions by loopy belief propagation."""
