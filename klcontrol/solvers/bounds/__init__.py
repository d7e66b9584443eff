"""Certain bounds on log Z, and the integer programme for the best total reward."""
