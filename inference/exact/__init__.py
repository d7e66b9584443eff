"""The junction tree: orders, plans, messages, kernels and decoding."""
