"""What every package shares: arrays, log arithmetic, compilation, limits, errors, display."""
