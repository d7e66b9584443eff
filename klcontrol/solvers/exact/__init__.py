"""The exact optimum p*."""
