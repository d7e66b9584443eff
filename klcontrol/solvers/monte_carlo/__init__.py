"""The Monte Carlo reference: populations of joint paths, annealed from λ = ∞."""
