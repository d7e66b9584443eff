"""The junction tree: its plans, its messages, and the kernels that compute them."""
