"""Problems without a horizon, whose optimal policy ignores the time."""
