"""The methods of ``solve``: one folder each, and one line in ``table``."""
