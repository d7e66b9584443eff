"""Exact scores and values on problems without a horizon."""
